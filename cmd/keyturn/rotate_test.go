package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/keyturn-project/keyturn/internal/daemon/control"
	"github.com/keyturn-project/keyturn/internal/kube/connect"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

// The daemon's own kubeconfig may be out of the operator's reach, as inside its container.
func TestARevocationAwaitsTheServerWithTheGivenKubeconfig(t *testing.T) {
	var asked atomic.Int64
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if asked.Add(1) == 1 {
			http.Error(w, "[-]informer-sync failed", http.StatusInternalServerError)
			return
		}
		_, _ = fmt.Fprintln(w, "[+]informer-sync ok")
	}))
	defer server.Close()
	dir := t.TempDir()
	f := &rotateFlags{kubeconfig: filepath.Join(dir, "admin.conf")}
	fx.Must(t, os.WriteFile(f.kubeconfig, fmt.Appendf(nil, `{current-context: a, contexts: [{name: a, context: {cluster: a}}],
  clusters: [{name: a, cluster: {server: %q, insecure-skip-tls-verify: true}}]}`, server.URL), 0o600))

	f.awaitReady(t.Context(), control.Report{Cluster: connect.Options{Kubeconfig: filepath.Join(dir, "missing.conf")}})
	fx.Equal(t, "requests until the server was ready", asked.Load(), 2)
}
