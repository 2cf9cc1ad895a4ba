package hooks

import (
	"encoding/pem"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
)

// vaultExample loads the example, with its server on a loopback port and its files in dir.
func vaultExample(t *testing.T, port, dir string) *Hooks {
	example, err := os.ReadFile("../../../examples/hooks-vault.yaml")
	must(t, err)
	local := strings.NewReplacer("vault.example.com", "127.0.0.1", "8200", port, "/etc/kubernetes/keyturn/hooks", dir).Replace(string(example))
	must(t, os.WriteFile(dir+"/hooks.yaml", []byte(local), 0o600))
	h, err := Load(dir+"/hooks.yaml", nil)
	must(t, err)
	return h
}

func TestVaultExample(t *testing.T) {
	const good, stale = "hvs.current", "hvs.expired"
	var turns atomic.Int32
	var leaked atomic.Bool
	other := httptest.NewTLSServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { leaked.Store(r.Header.Get("X-Vault-Token") != "") }))
	defer other.Close()
	vault := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch token := r.Header.Get("X-Vault-Token"); {
		case token == "to-a-get":
			http.Redirect(w, r, "/login", http.StatusFound)
		case token == "to-another-port":
			http.Redirect(w, r, other.URL, http.StatusTemporaryRedirect)
		case token != good:
			http.Error(w, "permission denied for "+token, http.StatusForbidden)
		case r.Method == http.MethodPost && r.URL.Path == "/v1/transit/keys/kubernetes/rotate":
			turns.Add(1)
		}
	}))
	defer vault.Close()
	dir := t.TempDir()
	must(t, os.WriteFile(dir+"/vault-ca.crt", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: vault.Certificate().Raw}), 0o600))
	_, port, _ := net.SplitHostPort(vault.Listener.Addr().String())
	h := vaultExample(t, port, dir)
	with := func(token string) string {
		must(t, os.WriteFile(dir+"/vault-token", []byte(token), 0o600))
		if err := h.Run(t.Context(), TurnKey, Event{}); err != nil {
			return err.Error()
		}
		return ""
	}

	for token, want := range map[string]string{stale: "403 Forbidden: permission denied for [redacted]", "\n": "is empty", "to-a-get": "redirected to a GET"} {
		if got := with(token); !strings.Contains(got, want) {
			t.Errorf("with the token %q, the error is %q", token, got)
		}
	}
	if got := with("to-another-port"); got != "" || leaked.Load() {
		t.Errorf("a redirect to another port gave %q, and took the token along: %v", got, leaked.Load())
	}
	if got := with("\ufeff" + good + "\r\n"); got != "" || turns.Load() != 1 {
		t.Errorf("a new token, as Windows saves it, gave %q and %d turns", got, turns.Load())
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
