package reloader_test

import (
	"context"
	"errors"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/kms"
	"github.com/keyturn-project/keyturn/reloader"
)

func TestGateIsAskedWhateverTheSource(t *testing.T) {
	t.Parallel()
	published := parse(t, version(0))
	var last atomic.Pointer[reloader.Pass]
	var commits atomic.Int64
	h := start(t, reloader.Config{Gate: gateFunc(func(_ context.Context, pass reloader.Pass) (reloader.Step, error) {
		last.Store(&pass)
		return reloader.Step{Config: published, Commit: func(context.Context) error { commits.Add(1); return nil }}, nil
	})}, "")

	h.awaitLive(version(0))
	h.awaitPasses(2) // one follows the swap unasked
	if pass := last.Load(); pass.Source != nil || !errors.Is(pass.SourceErr, os.ErrNotExist) || pass.Current != published {
		t.Errorf("with no file: %+v", pass)
	}

	h.put("nonsense")
	result := h.awaitPass("nonsense")
	if pass := last.Load(); pass.Source != nil || pass.SourceHash != hash("nonsense") || !strings.Contains(pass.SourceErr.Error(), h.path) || result.Err == nil {
		t.Errorf("with a broken file: %+v, %+v", pass, result)
	}

	h.put(version(1))
	result = h.awaitPass(version(1))
	if pass := last.Load(); pass.Source.Hash() != hash(version(1)) || pass.SourceErr != nil || result.Err != nil || result.Swapped {
		t.Errorf("with a good file: %+v, %+v", pass, result)
	}
	h.stop()
	if n := len(h.passes()); commits.Load() < int64(n) {
		t.Errorf("%d commits in %d passes", commits.Load(), n)
	}
	h.expectReloads(1, 2)
}

func TestGateWalksThroughSteps(t *testing.T) {
	t.Parallel()
	steps := map[string]*kms.Config{"": parse(t, version(1)), hash(version(1)): parse(t, version(2))}
	h := start(t, reloader.Config{Gate: gateFunc(func(_ context.Context, pass reloader.Pass) (reloader.Step, error) {
		var at string
		if pass.Current != nil {
			at = pass.Current.Hash()
		}
		if next, ok := steps[at]; ok {
			return reloader.Step{Config: next}, nil
		}
		return reloader.Step{Config: pass.Source}, nil
	})}, version(3))
	h.awaitLive(version(3))
	h.stop()
	h.expectReloads(3, 0)
}

func TestFailuresAreRetriedAndLoggedOnce(t *testing.T) {
	t.Parallel()
	errGate, errCommit := errors.New("etcd is down"), errors.New("the disk is full")
	calls := 0
	h := start(t, reloader.Config{Gate: gateFunc(func(_ context.Context, pass reloader.Pass) (reloader.Step, error) {
		step := reloader.Step{Config: pass.Source}
		if pass.Source == nil {
			return step, nil
		}
		switch calls++; calls {
		case 1, 2:
			return step, errGate
		case 3:
			step.Commit = func(context.Context) error { return errCommit }
		}
		return step, nil
	})}, version(0))
	h.awaitLive(version(0))
	h.stop()

	var errs []error
	for _, result := range h.passes() {
		if result.SourceHash != "" && result.Err != nil && !result.Swapped {
			errs = append(errs, result.Err)
		}
	}
	if len(errs) != 3 || !errors.Is(errs[1], errGate) || !errors.Is(errs[2], errCommit) {
		t.Errorf("got %v", errs)
	}
	h.expectLogged(errGate.Error(), 1)
	h.expectReloads(1, 1)
}

// After 100 failures the back-off is 30 seconds, so neither of these would end
// in time if it were waited out.
func TestRequeueAfterAndReloadSkipTheBackoff(t *testing.T) {
	t.Parallel()
	var requeueAfter atomic.Int64
	requeueAfter.Store(int64(time.Millisecond))
	h := start(t, reloader.Config{Gate: gateFunc(func(context.Context, reloader.Pass) (reloader.Step, error) {
		return reloader.Step{RequeueAfter: time.Duration(requeueAfter.Load())}, errors.New("not yet")
	})}, version(0))
	h.awaitPasses(100)

	requeueAfter.Store(0)
	want := len(h.passes()) + 20
	h.await("20 more passes", func() bool { h.Reload(); return len(h.passes()) >= want })
}

// Without a reset, the 15th failure alone would be retried after 30 seconds.
func TestBackoffResetsOnSuccess(t *testing.T) {
	t.Parallel()
	calls := 0
	h := start(t, reloader.Config{Gate: gateFunc(func(context.Context, reloader.Pass) (reloader.Step, error) {
		if calls++; calls%2 == 1 {
			return reloader.Step{}, errors.New("not yet")
		}
		return reloader.Step{RequeueAfter: time.Millisecond}, nil
	})}, version(0))
	h.awaitPasses(30)
}

func TestOnlyNewContentCancelsAPass(t *testing.T) {
	t.Parallel()
	committing := make(chan context.Context, 1)
	h := start(t, reloader.Config{
		ResyncInterval: 10 * time.Millisecond,
		Gate: gateFunc(func(_ context.Context, pass reloader.Pass) (reloader.Step, error) {
			if pass.SourceHash != hash(version(0)) {
				return reloader.Step{}, nil
			}
			return reloader.Step{Config: pass.Source, Commit: func(ctx context.Context) error {
				committing <- ctx
				<-ctx.Done()
				return nil
			}}, nil
		}),
	}, version(0))
	ctx := <-committing

	h.Reload()
	h.put(version(0))
	write(t, h.path, version(0))
	time.Sleep(quiet)
	if ctx.Err() != nil || h.Current() != nil {
		t.Fatalf("the pass ended (%v) or swapped (%v) before its commit returned", ctx.Err(), h.Current())
	}

	// A commit that succeeds is followed by its swap, cancelled or not.
	h.put(version(1))
	h.awaitPass(version(1))
	if !h.isLive(version(0)) || !h.awaitPass(version(0)).Swapped {
		t.Errorf("live: %v; passes: %+v", h.Current(), h.passes())
	}
}

func TestSkipHealth(t *testing.T) {
	t.Parallel()
	p := fx.Plugin(t)
	p.SetKeyID("") // so the set is loaded without a seed to write with
	content := fx.File(fx.KMS("v2", "p", p, patience))
	h := start(t, reloader.Config{Gate: gateFunc(func(_ context.Context, pass reloader.Pass) (reloader.Step, error) {
		return reloader.Step{Config: pass.Source, SkipHealth: true}, nil
	})}, content)
	h.awaitLive(content)
	if h.Check(nil) == nil {
		t.Fatal("reported healthy")
	}

	p.SetKeyID("key-1")
	h.await("recovery", func() bool { return h.Check(nil) == nil })
	fx.Write(t, h)
	h.expectReloads(1, 0)
}

func TestOnlyAGateThatKnowsWhatIsStoredMayDropTheWriteKey(t *testing.T) {
	t.Parallel()
	dropped := fx.File(fx.Static("aesgcm", "other"))
	for _, knows := range []bool{false, true} {
		own := parse(t, dropped)
		h := start(t, reloader.Config{GateKnowsWhatIsStored: knows, Gate: gateFunc(func(_ context.Context, pass reloader.Pass) (reloader.Step, error) {
			if pass.Current == nil {
				return reloader.Step{Config: pass.Source}, nil
			}
			return reloader.Step{Config: own}, nil
		})}, version(0))
		h.awaitPasses(2)
		fx.Equal(t, "whether the Gate's own config is live", h.isLive(dropped), knows)
		h.put(dropped)
		fx.Equal(t, "whether the source is accepted", h.awaitPass(dropped).Err == nil, knows)
	}
}
