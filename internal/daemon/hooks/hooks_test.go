package hooks

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"
)

const key = "9+H6mG0Q5OpaVHoNdWimPyDrI4dWXwoJwr53S3H2YX4="

var event = Event{
	Step: "promote", Member: "cp-1", SourceHash: "sha256:aa", PreviousHash: "sha256:bb", NextHash: "sha256:cc",
	Added: []string{"aescbc/key2", "aesgcm/a, $(b)\r\n\x00"}, Promoted: []string{"aescbc/key2"},
}

const eventAdded = "aescbc/key2,aesgcm/a%2C%20%24%28b%29%0D%0A%00"

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func writeFile(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// preSwap loads a file with these preSwap hooks.
func preSwap(t *testing.T, hooks ...string) *Hooks {
	t.Helper()
	h, err := Load(writeFile(t, "version: 1\npreSwap:\n- "+strings.Join(hooks, "\n- ")), nil)
	if err != nil {
		t.Fatal(err)
	}
	return h
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Fatalf("got %v, want an error with %q", err, part)
		}
	}
}

// wantCounts checks the metrics as a scrape would find them.
func wantCounts(t *testing.T, h *Hooks, success, failure, fallbacks float64) {
	t.Helper()
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(h.Collectors()...)
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	got := map[string]float64{}
	for _, family := range families {
		for _, m := range family.GetMetric() {
			name := family.GetName()
			for _, label := range m.GetLabel() {
				name += " " + label.GetName() + "=" + label.GetValue()
			}
			got[name] = m.GetCounter().GetValue()
		}
	}
	for name, want := range map[string]float64{
		"keyturn_hook_runs_total hook=preSwap result=success": success,
		"keyturn_hook_runs_total hook=preSwap result=failure": failure,
		"keyturn_hook_http_fallbacks_total":                   fallbacks,
	} {
		if value, ok := got[name]; !ok || value != want {
			t.Errorf("want %s at %v, got %v", name, want, got)
		}
	}
}

func TestNoHooks(t *testing.T) {
	h, err := Load("", nil)
	if err != nil || h.Has(PreSwap) || h.Run(t.Context(), PreSwap, event) != nil || h.Collectors() != nil {
		t.Errorf("got %v, %v", h, err)
	}
}

func TestRunStopsAtTheFirstFailure(t *testing.T) {
	last := filepath.Join(t.TempDir(), "last")
	h := preSwap(t, "exec: {command: ['true']}", "{name: veto, exec: {command: [sh, -c, 'echo frozen >&2; exit 3']}}", "exec: {command: [touch, '"+last+"']}")
	if err := h.Run(t.Context(), PostSwap, event); err != nil || h.Has(PostSwap) {
		t.Errorf("another point has hooks: %v", err)
	}
	wantError(t, h.Run(t.Context(), PreSwap, event), `preSwap hook "veto" failed: exit status 3: frozen`)
	if _, err := os.Stat(last); err == nil {
		t.Error("the hook after the failure ran")
	}
	wantCounts(t, h, 1, 1, 0)
}

func TestSleep(t *testing.T) {
	h := preSwap(t, "sleep: {seconds: 90}") // longer than the default timeout
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		if err := h.Run(t.Context(), PreSwap, event); err != nil || time.Since(start) != 90*time.Second {
			t.Errorf("got %v after %s", err, time.Since(start))
		}
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		if err := h.Run(ctx, PreSwap, event); !errors.Is(err, context.Canceled) || time.Since(start) != 91*time.Second {
			t.Errorf("got %v after %s", err, time.Since(start))
		}
	})
	wantCounts(t, h, 1, 0, 0)
}
