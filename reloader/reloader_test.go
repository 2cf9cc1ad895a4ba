package reloader_test

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/kms"
	"github.com/keyturn-project/keyturn/reloader"
)

func TestNew(t *testing.T) {
	t.Parallel()
	registry := prometheus.NewRegistry()
	// As in an API server, whose registry has these already.
	registry.MustRegister(prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: "workqueue_depth", Help: "Another's."}, []string{"name"}))
	_, err := reloader.New(reloader.Config{Path: "file", Registerer: registry})
	fx.Must(t, err)

	for _, bad := range []reloader.Config{{}, {Path: "file", ProbeInterval: -1}, {Path: "file", GateKnowsWhatIsStored: true}, {Path: "file", Registerer: registry}} {
		if _, err := reloader.New(bad); err == nil {
			t.Errorf("accepted %+v", bad)
		}
	}
}

func TestRotation(t *testing.T) {
	t.Parallel()
	h := start(t, reloader.Config{}, version(1))
	transformer := h.TransformerForResource(fx.Secrets)
	h.awaitLive(version(1))
	old, err := transformer.TransformToStorage(t.Context(), []byte("hello"), fx.Path)
	fx.Must(t, err)

	rotated := fx.File(fx.Static("aesgcm", "key2", "key1"))
	h.put(rotated)
	if result := h.awaitPass(rotated); !result.Swapped || result.Err != nil {
		t.Fatalf("got %+v", result)
	}
	if plain, stale, err := transformer.TransformFromStorage(t.Context(), old, fx.Path); string(plain) != "hello" || !stale {
		t.Errorf("read %q, stale %v, %v", plain, stale, err)
	}
	if stored := fx.Write(t, h); !bytes.HasPrefix(stored, []byte("k8s:enc:aesgcm:v1:key2:")) {
		t.Errorf("stored %q", stored)
	}

	h.reload()
	h.expectReloads(2, 0)
	if h.metric("keyturn_last_reload_success_timestamp_seconds") < 1e9 || h.metric("workqueue_adds_total", "keyturn") < 3 {
		t.Error("the time of the last success or the queue's metrics are missing")
	}
	if h.Run(t.Context()) == nil {
		t.Error("a second Run succeeded")
	}
}

func TestBadSourceChangesNothingAndIsReportedOnce(t *testing.T) {
	t.Parallel()
	for name, bad := range map[string]string{
		"no kind":              strings.Replace(version(1), "kind: EncryptionConfiguration\n", "", 1),
		"forgotten dash":       strings.Replace(version(1), "- identity", "  identity", 1),
		"name used twice":      fx.File(fx.Static("aesgcm", "key1"), fx.Static("aesgcm", "key1")),
		"KMS v1 is off":        fx.File("  - kms: {name: old, endpoint: \"unix:///none/kms.sock\"}\n"),
		"new secret, old name": strings.Replace(version(0), fx.Secret("key0"), fx.Secret("key1"), 1),
		"write key dropped":    fx.File(fx.Static("aesgcm", "key1"), fx.Identity),
		"identity first":       fx.File(fx.Identity, fx.Static("aesgcm", "key0")),
		"resource unlisted":    strings.Replace(version(0), `"secrets"`, `"configmaps"`, 1),
		"cut inside a key":     strings.TrimSuffix(fx.File(fx.Static("aesgcm", "key1")), fx.Secret("key1")[32:]+"\n"),
		"second document":      version(1) + "---\n" + version(2),
		"singular resource":    strings.Replace(version(1), `"secrets"`, `"secret"`, 1),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := start(t, reloader.Config{}, version(0))
			h.awaitLive(version(0))
			h.put(bad)
			result := h.awaitPass(bad)
			if _, ok := errors.AsType[*kms.ConfigError](result.Err); !ok || result.Swapped || !h.isLive(version(0)) {
				t.Fatalf("got %+v", result)
			}
			h.reload()
			h.reload()
			h.expectReloads(1, 1)
			h.expectLogged("hint:", 1)
			h.expectLogged(fx.Secret("key1")[:12], 0)
			if h.metric("workqueue_retries_total", "keyturn") != 0 {
				t.Error("it was retried")
			}

			h.put(version(2))
			h.awaitLive(version(2))
		})
	}
}

func TestUnreadableSource(t *testing.T) {
	t.Parallel()
	for want, create := range map[string]func(path string) error{
		"no such file": func(string) error { return nil },
		"a directory":  func(path string) error { return os.Mkdir(path, 0o700) },
		"FIFO":         func(path string) error { return syscall.Mkfifo(path, 0o600) },
		"1 MiB":        func(path string) error { return os.WriteFile(path, make([]byte, 2<<20), 0o600) },
		"symbolic":     func(path string) error { return os.Symlink(path, path) },
	} {
		h := start(t, reloader.Config{}, version(0))
		h.awaitLive(version(0))
		fx.Must(t, os.Remove(h.path))
		fx.Must(t, create(h.path))
		var err error
		h.await(want, func() bool {
			passes := h.passes()
			if len(passes) > 0 {
				err = passes[len(passes)-1].Err
			}
			return err != nil && strings.Contains(err.Error(), want)
		})
		if strings.Count(err.Error(), h.path) != 1 || errors.Is(err, fs.ErrNotExist) != (want == "no such file") {
			t.Errorf("%s: got %v", want, err)
		}
		fx.Write(t, h)
		h.stop()
	}
}

func TestUnchangedBytesCostNoKMSCall(t *testing.T) {
	t.Parallel()
	p := fx.Plugin(t)
	content := fx.File(fx.KMS("v2", "p", p, patience))
	h := start(t, reloader.Config{ProbeInterval: time.Hour}, content)
	h.awaitLive(content)
	before := p.Calls()
	h.put(content)
	for range 5 {
		h.reload()
		fx.Must(t, h.Check(nil))
	}
	if after := p.Calls(); after != before {
		t.Errorf("calls went from %+v to %+v", before, after)
	}
}

func TestNewerFileCancelsAHungLoad(t *testing.T) {
	t.Parallel()
	p := fx.Plugin(t)
	p.SetHung(true)
	hung := fx.File(fx.KMS("v2", "p", p, time.Hour), fx.Static("aesgcm", "key1"))
	h := start(t, reloader.Config{}, hung)
	h.await("the load to hang", func() bool { return p.Calls().Status > 0 })

	h.put(version(1))
	h.awaitPass(version(1))
	h.expectReloads(1, 0)
	for _, result := range h.passes() {
		if result.SourceHash == hash(hung) {
			t.Errorf("the cancelled pass was reported: %+v", result)
		}
	}

	h.put(hung)
	h.await("the load to hang again", func() bool { return p.Calls().Status > 1 })
	h.stop() // would take an hour if it waited for the plugin
}
