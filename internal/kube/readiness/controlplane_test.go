package readiness

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/keyturn-project/keyturn/internal/kube/staticpod"
)

// test/install runs these checks against the real components.

func TestChecksRunTogetherAndKeepTheLastRealError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		hang := func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }
		checks := []Check{
			{Name: "hung", probe: hang},
			{Name: "broken", next: []string{"look"}, probe: func(ctx context.Context) error {
				if time.Since(start) > 5*time.Second {
					return hang(ctx)
				}
				return errors.New("etcd failed")
			}},
			{Name: "late", probe: func(context.Context) error {
				if time.Since(start) < 2*time.Second {
					return errors.New("starting")
				}
				return nil
			}},
		}
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		var order []string
		got := Wait(ctx, checks, func(r Result) { order = append(order, r.Name) })
		want := []Result{
			{Name: "hung", Seconds: 10, Error: "no answer in time: context deadline exceeded"},
			{Name: "broken", Seconds: 10, Error: "etcd failed", Next: []string{"look"}},
			{Name: "late", Seconds: 2, OK: true},
		}
		if diff := cmp.Diff(want, got); diff != "" || order[0] != "late" {
			t.Errorf("ended in the order %q:\n%s", order, diff)
		}
	})
}

func TestTargetsComeFromTheManifests(t *testing.T) {
	for _, c := range []struct{ controllers, scheduler, want string }{
		{"", "", "https://127.0.0.1:10257/healthz https://127.0.0.1:10259/livez"},
		{"'--bind-address=::'", "--bind-address, 192.0.2.1, --secure-port=1", "https://127.0.0.1:10257/healthz https://192.0.2.1:1/livez"},
		{"--secure-port=0", "--secure-port=0", "/livez http://"},
		{"--secure-port=https", "", "--secure-port=https is not a port"},
	} {
		dir := t.TempDir()
		for name, args := range map[string]string{"kube-apiserver": "", "kube-controller-manager": c.controllers, "kube-scheduler": c.scheduler} {
			pod := fmt.Sprintf("{kind: Pod, spec: {containers: [{name: %s, args: [%s]}]}}", name, args)
			if err := os.WriteFile(filepath.Join(dir, name+".yaml"), []byte(pod), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		pod, err := staticpod.Read(filepath.Join(dir, "kube-apiserver.yaml"))
		if err != nil {
			t.Fatal(err)
		}
		checks, err := Machine{APIServer: pod, Kubelet: netip.MustParseAddrPort("127.0.0.1:1")}.Checks()
		got := fmt.Sprint(err)
		for _, check := range checks {
			got += " " + check.Target
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("got %q, want %q in it", got, c.want)
		}
	}
}

func TestAnswers(t *testing.T) {
	mux := http.NewServeMux()
	mux.HandleFunc("/healthz", func(http.ResponseWriter, *http.Request) {})
	mux.Handle("/moved", http.RedirectHandler("/healthz", http.StatusFound))
	mux.HandleFunc("/private", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) })
	mux.HandleFunc("/failing", func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "[+]ping ok\n[-]etcd\x1b failed\nlivez check failed", http.StatusInternalServerError)
	})
	server := httptest.NewTLSServer(mux)
	defer server.Close()
	for path, want := range map[string]string{
		"/livez":   "<nil>", // an older scheduler has only /healthz
		"/moved":   "302 Found",
		"/private": "pass --kubeconfig",
		"/failing": `500 Internal Server Error: etcd\x1b failed`,
	} {
		if err := getEither(server.URL+path, server.URL+"/healthz")(t.Context()); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: error = %v, want %q", path, err, want)
		}
	}
}
