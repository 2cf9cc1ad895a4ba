package rewrite

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/kube/apiserver"
	"github.com/keyturn-project/keyturn/internal/store/scan"
)

const (
	maxConflicts = 5
	accept       = apiserver.Protobuf + "," + apiserver.JSON

	// eventsGroup serves the same Events as the core group does.
	eventsGroup = "events.k8s.io"

	// largeObject is the size from which etcd is asked whether an object still
	// fits. Its default limit is three times this.
	largeObject = 512 << 10
)

// reading is an object as one version of the API shows it.
type reading struct {
	path string
	answer
	content
}

// rewrite sends an object back as the server gave it. listed may be empty or out
// of date: the resourceVersion in it keeps the PUT from undoing an edit, and the
// UID from undoing a deletion.
func (r *run) rewrite(ctx context.Context, b *batch, o *object, listed answer) error {
	if r.renewing {
		return r.renew(ctx, b, o)
	}
	var err error
	for range maxConflicts {
		err = r.rewriteOnce(ctx, b, o, listed)
		if !errors.Is(err, errConflict) {
			break
		}
		listed = answer{}
	}
	return err
}

func (r *run) rewriteOnce(ctx context.Context, b *batch, o *object, listed answer) error {
	current, err := r.client.read(ctx, b.endpoint.object(o), listed)
	if err != nil {
		return err
	}
	current, err = r.throughOwnGroup(ctx, b, o, current)
	if err == nil && !r.AllowChanges {
		err = r.checkWrite(ctx, b, o, current)
	}
	if f, ok := errors.AsType[*failure](err); ok && f.held && (r.AllowChanges || r.needsRescue(ctx, b, o)) {
		err = nil
	}
	if err != nil {
		return err
	}
	result, err := r.client.put(ctx, current, "")
	if err != nil {
		return err
	}
	if result == changed {
		b.surprised.Store(true)
	}
	r.noteEffect(b, o, result)
	return nil
}

// throughOwnGroup reads an Event again through events.k8s.io, if it was written
// there: an update drops the managedFields of any other group than its own. With
// an error it returns current.
func (r *run) throughOwnGroup(ctx context.Context, b *batch, o *object, current reading) (reading, error) {
	ofEventsGroup := func(entry metav1.ManagedFieldsEntry) bool { return entry.APIVersion == eventsGroup+"/v1" }
	if b.resource != "events" || !slices.ContainsFunc(current.meta.ManagedFields, ofEventsGroup) {
		return current, nil
	}
	event, err := r.client.read(ctx, endpoint{root: "/apis/" + eventsGroup, version: "v1", plural: "events"}.object(o), answer{})
	if err != nil {
		return current, holdIfRefused(err, "it keeps its managedFields only if it is written through "+eventsGroup)
	}
	return event, nil
}

// checkWrite returns a failure that holds the object if writing it would change it.
func (r *run) checkWrite(ctx context.Context, b *batch, o *object, current reading) error {
	if len(b.risks.causes) > 0 || b.surprised.Load() {
		result, err := r.client.put(ctx, current, dryRun)
		if err != nil {
			return err
		}
		if result == changed {
			return hold("it would be changed by %s", b.risks.cause())
		}
	}
	for _, view := range b.risks.views {
		if err := r.checkView(ctx, b, view, o, current); err != nil {
			return holdIfRefused(err, "nothing shows that version "+view.version+" would keep its fields")
		}
	}
	return r.checkSize(ctx, b, o, current)
}

// checkView looks for a field that only the clients of another version would miss.
func (r *run) checkView(ctx context.Context, b *batch, view endpoint, o *object, current reading) error {
	seen, err := r.client.read(ctx, view.object(o), answer{})
	if err != nil {
		return err
	}
	if b.risks.viewsMustFit && !hasFieldsOf(current.json, seen.json) {
		return hold("it would lose a field that version %s shows and %s lacks, as the storage version is not served", view.version, b.endpoint.version)
	}
	result, err := r.client.put(ctx, seen, dryRun)
	if err == nil && result == changed {
		return hold("it would lose a field that version %s shows, and that the storage version does not keep", view.version)
	}
	return err
}

// checkSize holds an object that etcd would refuse under its new key. The API
// server would drop its managedFields to make it fit, and no dry run shows that.
func (r *run) checkSize(ctx context.Context, b *batch, o *object, current reading) error {
	// The API server's transaction names the path three times.
	size := int64(o.size) + growth(o.key.Value(), b.want.key) + 3*int64(len(o.path))
	if o.size < largeObject || len(current.meta.ManagedFields) == 0 || size <= b.largestAccepted.Load() {
		return nil
	}
	asking, cancel := context.WithTimeout(ctx, etcdTimeout)
	defer cancel()
	fits, err := r.Etcd.Accepts(asking, b.resource, int(size))
	if err != nil {
		return unknown(ctx, fmt.Errorf("asking etcd for its size limit: %w", err))
	}
	if !fits {
		return hold("it is so near etcd's size limit that the API server would drop its managedFields")
	}
	b.largestAccepted.Store(size)
	return nil
}

// growth is how many bytes a stored value may gain by moving to another key.
func growth(from, to config.Key) int64 {
	const (
		cipherOverhead = 64      // a prefix, a nonce, and a tag or padding
		kmsOverhead    = 3 << 10 // a wrapped key and a key ID of up to 1 KiB each, and annotations
	)
	size := int64(max(len(to.Name)-len(from.Name), 0))
	switch {
	case to.Provider.IsKMS():
		size += kmsOverhead
	case to.Provider != from.Provider:
		size += cipherOverhead
	}
	return size
}

// needsRescue reports whether the object's KMS has lost its key. The API server's
// cache may then have the only copy, and a changed object is better than none.
func (r *run) needsRescue(ctx context.Context, b *batch, o *object) bool {
	if o.key.Value().Provider != config.KMSv2 {
		return false
	}
	lost := r.lostKeys(ctx)
	if len(lost) == 0 {
		return false
	}
	under, err := r.storedUnder(ctx, b.resource, o.path)
	return err == nil && slices.ContainsFunc(lost, func(l scan.LostKey) bool { return l.Key == under.key && l.KeyID == under.keyID })
}

// lostKeys asks the KMS plugins, once in a run. An outage is no loss.
func (r *run) lostKeys(ctx context.Context) scan.LostKeys {
	r.findLost.Do(func() {
		if result, err := scan.FindLost(ctx, scan.Etcd(r.Etcd), cmp.Or(r.Published, r.Config)); err == nil {
			r.lost = result.Lost
		}
	})
	return r.lost
}

// read fetches the object at path, unless a LIST has already.
func (c *client) read(ctx context.Context, path string, listed answer) (current reading, err error) {
	current = reading{path: path, answer: listed}
	if listed.body == nil {
		current.answer, err = c.do(ctx, apiserver.Request{Path: path, Accept: c.accept})
		if err != nil {
			return reading{}, err
		}
	}
	current.content, err = current.decode()
	return current, err
}

const dryRun = "?dryRun=All"

// put sends an object back, and compares the server's answer with it.
func (c *client) put(ctx context.Context, current reading, query string) (effect, error) {
	after, err := c.send(ctx, current, query)
	if err != nil {
		return unchanged, err
	}
	return effectOf(current.content, after), nil
}

// send returns what the server has made of an object.
func (c *client) send(ctx context.Context, current reading, query string) (content, error) {
	a, err := c.do(ctx, apiserver.Request{
		Method: http.MethodPut, Path: current.path + query, Accept: current.contentType, ContentType: current.contentType, Body: current.body,
	})
	if err != nil {
		return content{}, err
	}
	return a.decode()
}
