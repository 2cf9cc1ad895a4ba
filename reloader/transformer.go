package reloader

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/storage/value"
)

var (
	errNotLoaded = errors.New("no encryption config has been loaded yet")
	errStopped   = errors.New("the encryption config reloader has stopped")
)

var _ value.ResourceTransformers = (*Reloader)(nil)

// TransformerForResource returns a transformer that uses, for each call, the
// config that is live at that moment. It may be asked for before Run, and kept.
//
// With no config live, a call waits for up to Config.StartupHold and then
// fails with a 503 *errors.StatusError. It never falls back to plaintext.
func (r *Reloader) TransformerForResource(resource schema.GroupResource) value.Transformer {
	return &transformer{reloader: r, resource: resource}
}

type transformer struct {
	reloader *Reloader
	resource schema.GroupResource
	// resolved saves the lookup, and its allocations, until the next swap.
	resolved atomic.Pointer[resolved]
}

type resolved struct {
	value.Transformer
	generation *generation
}

func (t *transformer) TransformFromStorage(ctx context.Context, data []byte, dataCtx value.Context) ([]byte, bool, error) {
	g, err := t.reloader.acquire(ctx)
	if err != nil {
		return nil, false, err
	}
	if g.counted {
		defer g.release()
	}
	return t.in(g).TransformFromStorage(ctx, data, dataCtx)
}

func (t *transformer) TransformToStorage(ctx context.Context, data []byte, dataCtx value.Context) ([]byte, error) {
	g, err := t.reloader.acquire(ctx)
	if err != nil {
		return nil, err
	}
	if g.counted {
		defer g.release()
	}
	return t.in(g).TransformToStorage(ctx, data, dataCtx)
}

func (t *transformer) in(g *generation) value.Transformer {
	last := t.resolved.Load()
	if last == nil || last.generation != g {
		last = &resolved{Transformer: g.set.TransformerForResource(t.resource), generation: g}
		t.resolved.Store(last)
	}
	return last.Transformer
}

// awaitFirst holds a call that has come before the first config.
func (r *Reloader) awaitFirst(ctx context.Context) error {
	select {
	case <-r.decided:
		return nil
	case <-ctx.Done():
	case <-time.After(r.config.StartupHold):
	}
	return unavailable(errNotLoaded)
}

// unavailable returns what an API server sends as a 503 with Retry-After.
func unavailable(why error) error {
	err := apierrors.NewServiceUnavailable(why.Error())
	err.ErrStatus.Details = &metav1.StatusDetails{RetryAfterSeconds: 1}
	return err
}
