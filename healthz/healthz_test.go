package healthz_test

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/klog/v2"

	"github.com/keyturn-project/keyturn/healthz"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/reloader"
)

type server struct {
	t    *testing.T
	mux  *http.ServeMux
	path string
	stop func()
}

func start(t *testing.T, probeInterval time.Duration) *server {
	s := &server{t: t, mux: http.NewServeMux(), path: filepath.Join(t.TempDir(), "config.yaml")}
	r, err := reloader.New(reloader.Config{Path: s.path, ProbeInterval: probeInterval})
	fx.Must(t, err)
	healthz.Install(s.mux, r)
	s.expect("/livez", 500, "[-]reloader failed")

	ctx, cancel := context.WithCancel(klog.NewContext(t.Context(), klog.Logger{}))
	done := make(chan error)
	go func() { done <- r.Run(ctx) }()
	s.stop = sync.OnceFunc(func() { cancel(); fx.Must(t, <-done) })
	t.Cleanup(s.stop)
	return s
}

func (s *server) put(content string) { fx.Must(s.t, os.WriteFile(s.path, []byte(content), 0o600)) }

// expect waits for an answer with this status and body. Except for "ok", the
// body need only contain the text.
func (s *server) expect(target string, code int, body string) {
	s.t.Helper()
	testenv.Eventually(s.t, func() error {
		w := httptest.NewRecorder()
		s.mux.ServeHTTP(w, httptest.NewRequest(http.MethodGet, target, nil))
		if got := w.Body.String(); w.Code != code || !strings.Contains(got, body) || body == "ok" && got != "ok" {
			return fmt.Errorf("%s: got %d %q, want %d %q", target, w.Code, got, code, body)
		}
		return nil
	})
}

func TestEndpointsFollowTheLiveConfig(t *testing.T) {
	const odd = "{b} %\n" // a pattern to http.ServeMux, and a new line in a report
	s := start(t, 20*time.Millisecond)
	s.expect("/livez", 200, "ok")
	s.expect("/readyz", 500, "[-]config failed")
	s.expect("/healthz/config", 500, "no encryption config")

	a, b := fx.Plugin(t), fx.Plugin(t)
	s.put(fx.File(fx.KMS("v2", "a", a, time.Minute), fx.KMS("v2", "b", b, time.Minute)))
	s.expect("/healthz?verbose", 200, "[+]ping ok\n[+]reloader ok\n[+]config ok\n[+]kms-v2/a ok\n[+]kms-v2/b ok\nhealthz check passed\n")

	s.put("nonsense")
	b.DenyDecrypt(true)
	s.expect("/healthz", 500, "[+]kms-v2/a ok\n[-]kms-v2/b failed")
	s.expect("/healthz/kms-v2/b", 500, "decryption is denied")
	s.expect("/healthz/kms-providers", 500, "kms-v2/b")
	for _, target := range []string{
		"/livez", "/livez/ping", "/readyz", "/readyz/", "/healthz/kms-v2/a", "/healthz?exclude=kms-v2/b", "/healthz?exclude=kms-providers",
	} {
		s.expect(target, 200, "ok")
	}
	s.expect("/readyz/kms-v2/a", 404, "")

	s.put(fx.File(fx.KMS("v2", "a", a, time.Minute), fx.KMS("v2", odd, a, time.Minute)))
	s.expect("/healthz?verbose", 200, `[+]kms-v2/{b} %\n ok`)
	s.expect("/healthz/kms-v2/"+url.PathEscape(`{b} %\n`), 200, "ok")
	s.expect("/healthz/kms-v2/b", 404, "")

	s.stop()
	s.expect("/livez", 500, "[-]reloader failed")
}

func TestProbesCallNoKMSAndLogNothing(t *testing.T) {
	defer klog.CaptureState().Restore()
	var log bytes.Buffer
	klog.LogToStderr(false)
	klog.SetOutput(&log)

	s := start(t, time.Hour)
	for range 50 {
		s.expect("/healthz", 500, "[-]config failed")
	}
	klog.Flush()
	if log.Len() > 0 {
		t.Errorf("failing probes logged:\n%s", &log)
	}

	p := fx.Plugin(t)
	s.put(fx.File(fx.KMS("v2", "p", p, time.Hour)))
	s.expect("/healthz/kms-v2/p", 200, "ok")
	p.SetHung(true)
	before := p.Calls()
	for range 50 {
		s.expect("/healthz", 200, "ok")
	}
	if after := p.Calls(); after != before {
		t.Errorf("calls went from %+v to %+v", before, after)
	}
	s.stop()
}
