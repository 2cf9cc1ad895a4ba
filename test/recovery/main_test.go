// Package recovery follows the manual's pages on audits, leaks and lost machines,
// with the keyturn binary and real etcd and kube-apiserver.
package recovery

import (
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

const (
	widgets   = "/apis/shop.example/v1/namespaces/default/widgets"
	widgetCRD = `{"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "widgets.shop.example"},
		"spec": {"group": "shop.example", "scope": "Namespaced", "names": {"plural": "widgets", "kind": "Widget"}, "versions": [
			{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}}]}}`
)

func defineWidgets(t *testing.T, api *testenv.APIServer) {
	t.Helper()
	api.MustDo(http.MethodPost, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", widgetCRD)
	testenv.Eventually(t, func() error { _, err := api.Do(http.MethodGet, widgets, ""); return err })
}

func snapshot(t *testing.T, e *testenv.Etcd) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "backup.db")
	e.Snapshot(path)
	return path
}

// keyturn runs a command that must end with a given exit status.
func keyturn(t *testing.T, exit int, args ...string) (stdout, stderr string) {
	t.Helper()
	stdout, stderr, got := testenv.Run(t, args...)
	fx.Equal(t, "exit status of keyturn "+strings.Join(args, " ")+", after\n"+stdout+stderr, got, exit)
	return stdout, stderr
}

func kubectl(t *testing.T, api *testenv.APIServer, stdin string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), testenv.Tool(t, "kubectl"), append(args, "--kubeconfig", api.Kubeconfig, "--cache-dir", t.TempDir())...)
	cmd.Stdin = strings.NewReader(stdin)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("kubectl %q: %v\n%s", args, err, out)
	}
	return string(out)
}
