package reloader_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/kms"
	"github.com/keyturn-project/keyturn/kms/kmstest"
	"github.com/keyturn-project/keyturn/reloader"
)

func TestUnhealthyConfigWaitsForItsPlugin(t *testing.T) {
	t.Parallel()
	for want, set := range map[string]func(p *kmstest.Plugin, faulty bool){
		"decryption is denied": (*kmstest.Plugin).DenyDecrypt,
		"did not answer":       (*kmstest.Plugin).SetHung,
		"cannot reach": func(p *kmstest.Plugin, faulty bool) {
			if p.Stop(); !faulty {
				_ = p.Restart() // if not, the config never goes live
			}
		},
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			good, bad := fx.Plugin(t), fx.Plugin(t)
			set(bad, true)
			var commits atomic.Int64
			h := start(t, reloader.Config{
				HealthTimeout: 200 * time.Millisecond, GateKnowsWhatIsStored: true,
				Gate: gateFunc(func(_ context.Context, pass reloader.Pass) (reloader.Step, error) {
					if pass.Source == nil || pass.SourceHash == hash(version(0)) {
						return reloader.Step{Config: pass.Source}, nil
					}
					return reloader.Step{Config: pass.Source, Commit: func(context.Context) error { commits.Add(1); return nil }}, nil
				}),
			}, version(0))
			h.awaitLive(version(0))

			content := fx.File(fx.KMS("v2", "good", good, patience), fx.KMS("v2", "bad", bad, 500*time.Millisecond))
			h.put(content)
			err := h.awaitPass(content).Err
			unhealthy, ok := errors.AsType[*reloader.UnhealthyError](err)
			if !ok || len(unhealthy.Providers) != 1 || unhealthy.Providers[0].Provider != "kms-v2/bad" || !strings.Contains(err.Error(), want) {
				t.Fatalf("got %v", err)
			}
			if !h.isLive(version(0)) || commits.Load() != 0 || h.Check(nil) != nil {
				t.Errorf("live %v, %d commits, health %v", h.Current(), commits.Load(), h.Check(nil))
			}

			set(bad, false)
			h.awaitLive(content)
		})
	}
}

// Upstream would need 10 seconds to prime a set whose load missed the plugin.
func TestPluginThatComesUpDuringThePoll(t *testing.T) {
	t.Parallel()
	p := fx.Plugin(t)
	p.SetKeyID("")
	content := fx.File(fx.KMS("v2", "p", p, patience))
	h := start(t, reloader.Config{}, content)
	h.await("the poll to begin", func() bool { return p.Calls().Status > 2 })
	p.SetKeyID("key-1")
	if result := h.awaitPass(content); !result.Swapped {
		t.Fatalf("got %+v", result)
	}
	fx.Write(t, h)
}

func TestProbesFollowAnOutage(t *testing.T) {
	t.Parallel()
	p, hung := fx.Plugin(t), fx.Plugin(t)
	content := fx.File(fx.KMS("v2", "p", p, patience), fx.KMS("v2", "hung", hung, time.Hour))
	h := start(t, anyChange(reloader.Config{ProbeInterval: 20 * time.Millisecond}), content)
	h.awaitLive(content)
	fx.Must(t, h.Check(nil))
	hung.SetHung(true) // must not hold up the other's probes

	p.Stop()
	h.await("the outage", func() bool { return h.metric("keyturn_kms_healthy", "kms-v2/p") == 0 })
	if err := h.Check(nil); err == nil || !strings.Contains(err.Error(), "kms-v2/p") {
		t.Errorf("Check = %v", err)
	}
	probes := h.metric("keyturn_kms_probe_duration_seconds", "kms-v2/p")
	h.await("more probes", func() bool { return h.metric("keyturn_kms_probe_duration_seconds", "kms-v2/p") > probes+3 })
	h.expectLogged("KMS provider is not healthy", 1)

	hung.SetHung(false)
	p.SetKeyID("key-2")
	fx.Must(t, p.Restart())
	h.await("recovery", func() bool { return h.Check(nil) == nil && h.Health()[0].KeyID == "key-2" })

	h.put(version(0))
	h.await("the provider's series to go", func() bool {
		return h.metric("keyturn_kms_healthy") < 0 && h.metric("keyturn_kms_probe_duration_seconds") < 0
	})
}

// While one plugin is out, the live set's cache is all that reads its data.
func TestRecoveryOfOnePluginKeepsTheOthersCache(t *testing.T) {
	t.Parallel()
	cached, late := fx.Plugin(t), fx.Plugin(t)
	late.SetKeyID("")
	content := fx.File(fx.KMS("v2", "cached", cached, patience), fx.KMS("v2", "late", late, patience))
	h := start(t, reloader.Config{
		ProbeInterval: 20 * time.Millisecond,
		Gate: gateFunc(func(_ context.Context, pass reloader.Pass) (reloader.Step, error) {
			return reloader.Step{Config: pass.Source, SkipHealth: true}, nil
		}),
	}, content)
	h.awaitLive(content)
	h.await("the first probe", func() bool { return h.Health()[0].Err == nil })
	stored := fx.Write(t, h)

	cached.DenyDecrypt(true)
	h.await("the outage", func() bool { return h.Health()[0].Err != nil })
	late.SetKeyID("key-1")
	h.await("the late plugin", func() bool { err := h.Health()[1].Err; return err == nil || errors.Is(err, kms.ErrStale) })
	time.Sleep(quiet)
	_, _, err := h.TransformerForResource(fx.Secrets).TransformFromStorage(t.Context(), stored, fx.Path)
	fx.Must(t, err)

	cached.DenyDecrypt(false)
	h.await("recovery", func() bool { return h.Check(nil) == nil })
}

func TestOutageIsSeenWithoutWaitingForAProbe(t *testing.T) {
	t.Parallel()
	p := fx.Plugin(t)
	content := fx.File(fx.KMS("v2", "p", p, patience))
	h := start(t, reloader.Config{ProbeInterval: time.Hour}, content)
	h.awaitLive(content)
	calls := p.Calls()
	time.Sleep(quiet)
	fx.Equal(t, "calls while idle", p.Calls(), calls)

	p.SetKeyID("key-2")
	fx.Must(t, p.Restart())
	h.await("the restart", func() bool { return h.Check(nil) == nil && h.Health()[0].KeyID == "key-2" })
	p.Stop()
	h.await("the outage", func() bool { return h.Check(nil) != nil })

	// A plugin in a crash loop is back for less time than it takes to watch it again.
	fx.Must(t, p.Restart())
	h.await("the recovery", func() bool { return h.Check(nil) == nil })
	p.Stop()
	h.await("the second outage", func() bool { return h.Check(nil) != nil })
}

// Each denial makes such a plugin, and so its API server, unready.
func TestDenialIsNotRepeatedWhereItDoesHarm(t *testing.T) {
	t.Parallel()
	for _, alreadyLive := range []bool{true, false} {
		p, err := kmstest.Start(kmstest.Config{Socket: testenv.SocketDir(t) + "/kms.sock", UnhealthyAfterDenial: 2 * time.Second})
		fx.Must(t, err)
		t.Cleanup(p.Stop)
		content := fx.File(fx.KMS("v2", "p", p, patience))
		p.DenyDecrypt(!alreadyLive)
		h := start(t, reloader.Config{ProbeInterval: 20 * time.Millisecond}, content)
		if alreadyLive {
			h.awaitLive(content)
			p.DenyDecrypt(true)
		}
		h.await("the denial", func() bool { return strings.Contains(h.logged(), "out of service") })
		time.Sleep(quiet) // a pass that was queued already may still ask for Status
		decrypts := p.Calls().Decrypt
		time.Sleep(2*time.Second + quiet)
		fx.Equal(t, "Decrypt calls", p.Calls().Decrypt, decrypts)
	}
}

func TestProviderErrFailsOnlyItsProvider(t *testing.T) {
	t.Parallel()
	var lost atomic.Bool
	errLost := errors.New("a key is lost")
	content := fx.File(fx.KMS("v2", "a", fx.Plugin(t), patience), fx.KMS("v2", "b", fx.Plugin(t), patience))
	h := start(t, reloader.Config{ProbeInterval: time.Hour, ProviderErr: func(provider string) error {
		if lost.Load() && provider == "kms-v2/b" {
			return errLost
		}
		return nil
	}}, content)
	h.awaitLive(content)

	lost.Store(true)
	fx.Equal(t, "Check has the error", errors.Is(h.Check(nil), errLost), true)
	fx.Equal(t, "a's metric", h.metric("keyturn_kms_healthy", "kms-v2/a"), 1)
	fx.Equal(t, "b's metric", h.metric("keyturn_kms_healthy", "kms-v2/b"), 0)
	lost.Store(false)
	fx.Must(t, h.Check(nil))
}
