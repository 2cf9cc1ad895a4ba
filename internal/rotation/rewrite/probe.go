package rewrite

import (
	"context"
	"fmt"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/kube/apiserver"
	"github.com/keyturn-project/keyturn/internal/store/scan"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

const (
	// probeTries bounds the search for an object that the server lets us write.
	probeTries  = 20
	keyIDPoll   = time.Second
	etcdTimeout = 20 * time.Second
)

// probe rewrites objects one at a time until etcd shows where one has landed.
// The server answers 200 whether or not it moved the object.
func (r *run) probe(ctx context.Context, b *batch) error {
	pending := b.pending()
	for _, o := range pending[:min(len(pending), probeTries)] {
		done, err := b.guard.admit(ctx, o)
		if err != nil {
			return err
		}
		o.pending = false
		moved, err := r.probeObject(ctx, b, o)
		done()
		r.landed = r.landed || moved
		if err := r.record(o, err); err != nil || moved {
			return err
		}
	}
	return nil
}

func (r *run) probeObject(ctx context.Context, b *batch, o *object) (moved bool, err error) {
	for {
		if err := r.rewrite(ctx, b, o, answer{}); err != nil {
			return false, err
		}
		got, err := r.storedUnder(ctx, b.resource, o.path)
		switch deadline := r.keyIDDeadlines[b.want]; {
		case err != nil || got == b.want:
			return err == nil, err
		case got.key != b.want.key:
			return false, &NotWritingError{b.resource, b.want.key.String(), got.key.String()}
		case deadline.IsZero():
			r.keyIDDeadlines[b.want] = time.Now().Add(r.KeyIDWait)
			r.notice(fmt.Sprintf("waiting up to %s for the API server to pick up key ID %q of %s", r.KeyIDWait, b.want.keyID, text.Safe(got.key.String())))
		case time.Now().After(deadline):
			withID := func(t target) string { return fmt.Sprintf("%s with key ID %q", t.key, t.keyID) }
			return false, &NotWritingError{b.resource, withID(b.want), withID(got)}
		}
		// A readiness check makes the server ask its plugin, which its own timer
		// does only once a minute.
		_ = r.API.Ready(ctx)
		if err := sleep(ctx, keyIDPoll); err != nil {
			return false, err
		}
	}
}

func (r *run) storedValue(ctx context.Context, resource, path string) ([]byte, error) {
	asking, cancel := context.WithTimeout(ctx, etcdTimeout)
	defer cancel()
	stored, err := r.Etcd.Stored(asking, resource, path)
	if err != nil {
		return nil, unknown(ctx, fmt.Errorf("reading etcd: %w", err))
	}
	if stored == nil {
		return nil, errNotFound
	}
	return stored, nil
}

func (r *run) storedUnder(ctx context.Context, resource, path string) (target, error) {
	stored, err := r.storedValue(ctx, resource, path)
	if err != nil {
		return target{}, err
	}
	key, keyID := scan.KeyOf(stored, r.Config.Shape())
	return target{key, keyID}, nil
}

// CheckWriteKeys looks for evidence, short of writing, that the server does not
// write want's keys for the chosen resources (nil means all), and returns it as
// a *NotWritingError. The server may be running want itself or any of the
// others, such as a step towards it. known is false if it runs none of them, or
// does not say: then only Run's first writes can tell.
func CheckWriteKeys(o apiserver.Observation, want *config.File, resources func(string) bool, others ...*config.File) (known bool, err error) {
	var running config.Shape // that of a server with no config
	known = o.ReportsHash && o.Hash == ""
	for _, file := range append([]*config.File{want}, others...) {
		if file != nil && file.Hash() == o.Hash {
			running, known = file.Shape(), true
		}
	}
	if !known {
		return false, nil
	}
	for _, pattern := range config.Patterns(running, want.Shape()) {
		// A KMS key's fingerprint is only its socket's path, and nothing stored
		// shows a fingerprint, so names are what is compared.
		wanted, got := want.Shape().WriteKey(pattern).Named(), running.WriteKey(pattern).Named()
		if wanted != got && (resources == nil || resources(pattern)) {
			return true, &NotWritingError{pattern, wanted.String(), got.String()}
		}
	}
	return true, nil
}
