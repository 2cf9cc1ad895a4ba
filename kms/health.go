package kms

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/storage/value"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/kmsplugin/kmsclient"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// ErrStale is in a Health whose plugin works, while the Set has yet to recover
// from the plugin's absence. Left alone that can take two minutes; a newly
// loaded Set works at once.
var ErrStale = errors.New("the plugin is back, but the transformers have not reconnected to it yet")

// Health is the outcome of checking one KMS provider.
type Health struct {
	// Provider is "kms-v1/NAME" or "kms-v2/NAME".
	Provider string
	// KeyID is the ID that a v2 plugin reported, if it got that far.
	KeyID string
	// Latency is how long the check took.
	Latency time.Duration
	// Err is nil if the provider is healthy.
	Err error
}

// Check checks the named KMS providers, or all if none is named, side by side,
// and returns their results in the file's order. Nothing is cached. Healthy
// means that the plugin has just encrypted and decrypted, and that this Set's
// transformers can use it. Static keys need no check and get no result.
func (s *Set) Check(ctx context.Context, providers ...string) []Health {
	chosen := slices.DeleteFunc(slices.Clone(s.providers), func(p *provider) bool {
		return len(providers) > 0 && !slices.Contains(providers, p.key.String())
	})
	results := make([]Health, len(chosen))
	var wg sync.WaitGroup
	for i, p := range chosen {
		wg.Go(func() {
			start := time.Now()
			keyID, err := p.check(ctx)
			results[i] = Health{Provider: p.key.String(), KeyID: keyID, Latency: time.Since(start), Err: err}
		})
	}
	wg.Wait()
	return results
}

// reconnectPatience is how much slower than the plugin the Set may be before
// it is taken to be sitting out gRPC's back-off.
const reconnectPatience = 100 * time.Millisecond

// provider checks one KMS provider of a Set.
type provider struct {
	key    config.Key
	client *kmsclient.Client
	// transformer is the Set's own, for a resource that the provider reads, and
	// also writes if writes is set.
	transformer value.Transformer
	writes      bool

	checked atomic.Bool
	// provenAt is client.Connections() as of when the Set's own connection was
	// last seen to work. A proof stays in upstream's cache for a day, so it is
	// repeated only if the plugin may have been away since.
	provenAt atomic.Int64
}

func newProvider(set *Set, entry config.Entry) (*provider, error) {
	client, err := kmsclient.Dial(entry)
	if err != nil {
		return nil, err
	}
	p := &provider{key: entry.Key, client: client}
	for pattern, keys := range set.config.file().Shape().Rules {
		if i := slices.Index(keys, entry.Key); i >= 0 && !p.writes {
			p.transformer, p.writes = set.TransformerForResource(schema.ParseGroupResource(pattern)), i == 0
		}
	}
	return p, nil
}

func (p *provider) check(ctx context.Context) (keyID string, err error) {
	again, start := p.checked.Swap(true), time.Now()
	if keyID, err = p.client.Check(ctx); err != nil {
		return keyID, err
	}
	latency, connections := time.Since(start), p.client.Connections()

	proven := p.provenAt.Load() == connections
	if !proven {
		stored, err := sealTestValue(ctx, p.key, p.client)
		if err != nil {
			return keyID, err
		}
		var patience time.Duration // the first check has the provider's whole timeout
		if again {
			patience = reconnectPatience + 2*latency
		}
		if err := serve(ctx, patience, func(ctx context.Context) error { return readTestValue(ctx, p.transformer, stored) }); err != nil {
			return keyID, err
		}
	}
	// A v2 write needs no KMS call but a seed, which expires three minutes into
	// an outage. A v1 write needs only the connection.
	if p.writes && (!proven || p.key.Provider == config.KMSv2) {
		if err := serve(ctx, 0, func(ctx context.Context) error { return writeTestValue(ctx, p.transformer) }); err != nil {
			return keyID, err
		}
	}
	p.provenAt.Store(connections)
	return keyID, nil
}

// serve runs a call through the Set's transformers, whose plugin is known to
// work. It has its own goroutine because KMS v1 calls ignore their context.
func serve(ctx context.Context, patience time.Duration, call func(context.Context) error) error {
	callCtx := ctx
	if patience > 0 {
		var cancel context.CancelFunc
		callCtx, cancel = context.WithTimeout(ctx, patience)
		defer cancel()
	}
	done := make(chan error, 1)
	go func() { done <- call(callCtx) }()

	var err error
	select {
	case err = <-done:
	case <-callCtx.Done():
		err = callCtx.Err()
	}
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	}
	return fmt.Errorf("%w: %s", ErrStale, text.Safe(err.Error()))
}
