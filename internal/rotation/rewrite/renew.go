package rewrite

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/kube/apiserver"
	"github.com/keyturn-project/keyturn/internal/store/etcd"
	"github.com/keyturn-project/keyturn/internal/store/scan"
	"github.com/keyturn-project/keyturn/internal/store/scrub"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// The API server skips a write that changes nothing, so a renewal is two: one adds
// a mark, and the next takes it off. The mark is an entry in managedFields that
// owns a field which no object has. Unlike a label or an annotation, that selects
// nothing, starts no rollout, and is no drift to whatever deploys the object.
const (
	markManager = "keyturn-scrub"
	markEntry   = `{"manager":"` + markManager + `","operation":"Apply","apiVersion":%s,"fieldsType":"FieldsV1",` +
		`"fieldsV1":{"f:metadata":{"f:annotations":{"f:` + markManager + `":{}}}}}`
	markSize = 256
)

// Renew has the API server store each encrypted object afresh, and leaves it as it was but
// for its resourceVersion. It takes those last updated by the revision that upTo has for
// their store. With cutShort it also reads the later ones, and writes those that have a
// mark left on. It suits scrub.Options, and needs no Config.
func (opts Options) Renew(ctx context.Context, upTo map[*etcd.Cluster]int64, cutShort bool) error {
	if opts.API == nil {
		return fault.Errorf("on kine a scrub writes objects through the API server").WithHint("pass --kubeconfig")
	}
	r := newRun(opts)
	r.renewing, r.renewed = true, map[string]bool{}
	r.client.accept = apiserver.JSON // which can be edited without losing a field that only a newer server knows
	ctx, cancel := context.WithCancel(ctx)
	defer r.background.Wait()
	defer cancel()

	found := &inventory{}
	_, err := scan.Run(ctx, scan.Etcd(r.Etcd), scan.Options{
		Depth: scan.Prefixes,
		Begin: func() { found.batches, r.attempts = map[string]*batch{}, map[string]*attempt{} },
		Visit: func(o scan.Object) error {
			if o.Resource == "" || o.Key == config.Plaintext || o.Updated == 0 {
				return nil
			}
			limit, onKine := upTo[r.Etcd.For(o.Resource)]
			if o.Updated > limit {
				if !onKine || !cutShort {
					return nil
				}
				r.renewed[o.Path] = true
			}
			if found.batches[o.Resource] == nil {
				found.batches[o.Resource] = &batch{resource: o.Resource, want: target{key: o.Key}}
			}
			b := found.batches[o.Resource]
			o.Size += markSize
			b.objects, r.attempts[o.Path] = append(b.objects, newObject(o, true)), &attempt{resource: o.Resource}
			return nil
		},
	})
	if err != nil {
		return unknown(ctx, err)
	}
	if !r.worthTrying(found) {
		return nil
	}
	if err := r.round(ctx, found); err != nil {
		return err
	}
	return r.refusals(ctx)
}

// refusals names the objects that were not renewed, and still exist.
func (r *run) refusals(ctx context.Context) error {
	const shown = 5
	var lines []string
	for _, path := range slices.Sorted(maps.Keys(r.attempts)) {
		a := r.attempts[path]
		if a.failure == errNotFound {
			if _, err := r.storedValue(ctx, a.resource, path); errors.Is(err, errNotFound) {
				continue
			}
		}
		if a.failure != nil {
			lines = append(lines, text.Safe(path)+": "+a.failure.reason)
		}
	}
	if len(lines) == 0 {
		return nil
	}
	cause := scrub.ErrRefused
	if r.leftMark.Load() {
		cause = fmt.Errorf("some objects are left with the entry %s in their managedFields", markManager)
	}
	return fault.Errorf("%w, so kine's rows may keep the old values of %s: %s", cause, text.Count(len(lines), "object"), strings.Join(lines[:min(len(lines), shown)], "; ")).
		WithHint(`remove the cause, or change or delete those objects; then run "keyturn scrub --apply"`)
}

func (r *run) renew(ctx context.Context, b *batch, o *object) error {
	if !r.renewed[o.path] {
		if err := r.mark(ctx, b, o, true); err != nil {
			return err
		}
	}
	// An interruption must not leave the mark on.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*outagePatience)
	defer cancel()
	err := r.mark(ctx, b, o, false)
	if err != nil && !errors.Is(err, errNotFound) {
		r.leftMark.Store(true)
	}
	return err
}

// mark puts the mark on an object, or takes it off, whatever others write meanwhile.
func (r *run) mark(ctx context.Context, b *batch, o *object, on bool) (err error) {
	for range maxConflicts {
		if err = r.markOnce(ctx, b, o, on); !errors.Is(err, errConflict) {
			break
		}
	}
	return err
}

func (r *run) markOnce(ctx context.Context, b *batch, o *object, on bool) error {
	current, err := r.client.read(ctx, b.endpoint.object(o), answer{})
	if err == nil {
		current, err = r.throughOwnGroup(ctx, b, o, current)
	}
	if err == nil && on {
		err = r.checkWrite(ctx, b, o, current)
	}
	isMark := func(entry metav1.ManagedFieldsEntry) bool { return entry.Manager == markManager }
	if err != nil || on == slices.ContainsFunc(current.meta.ManagedFields, isMark) {
		return err
	}
	if current.body, err = withMark(current.body, on); err != nil {
		return errNotAnObject
	}
	after, err := r.client.send(ctx, current, "")
	switch {
	case err != nil:
		return err
	case effectOf(current.content, after) == changed:
		b.surprised.Store(true)
		r.notice(fmt.Sprintf("%s was changed by %s", text.Safe(o.path), b.risks.cause()))
	case after.meta.ResourceVersion == current.meta.ResourceVersion:
		return &failure{final: true, reason: "the API server took no write, as something undoes a change to its managedFields"}
	}
	return nil
}

func withMark(data []byte, on bool) ([]byte, error) {
	var object, meta map[string]json.RawMessage
	var entries []json.RawMessage
	if err := errors.Join(json.Unmarshal(data, &object), json.Unmarshal(object["metadata"], &meta)); err != nil {
		return nil, err
	}
	_ = json.Unmarshal(meta["managedFields"], &entries) // it may have none
	entries = slices.DeleteFunc(entries, func(data json.RawMessage) bool {
		var entry struct{ Manager string }
		return json.Unmarshal(data, &entry) == nil && entry.Manager == markManager
	})
	if on {
		entries = append(entries, fmt.Appendf(nil, markEntry, object["apiVersion"]))
	} else if len(entries) == 0 {
		entries = append(entries, []byte("{}")) // an empty list would mean "as they are"
	}
	var err error
	if meta["managedFields"], err = json.Marshal(entries); err != nil {
		return nil, err
	}
	if object["metadata"], err = json.Marshal(meta); err != nil {
		return nil, err
	}
	return json.Marshal(object)
}
