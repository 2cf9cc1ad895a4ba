package release_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/test/rig"
)

// TestMetricsAndRoutes gives a daemon a reason to export every series: a cluster,
// a client certificate, a KMS, a static key, a hook, sharing, a schedule, an earlier
// rotation, and a step that is not live.
func TestMetricsAndRoutes(t *testing.T) {
	source := fx.File(fx.KMS("v2", "vault", fx.Plugin(t), time.Minute)) + fx.Block("podtemplates", fx.Static("aescbc", "key1"))
	m := rig.NewMachine(t, "cp1").WithAPIServer(testenv.APIServerOptions{NoAutoReload: true})
	m.Seed(source)
	m.API.Start()
	fx.Must(t, m.API.PutSecret("default", "a", "b"))
	cert, key := m.API.CA.Issue("admin", "system:masters")
	m.Flags = append(m.API.Etcd.Flags(),
		"--kubeconfig="+m.API.KubeconfigFor(clientcmdapi.AuthInfo{ClientCertificate: cert, ClientKey: key}),
		"--share-secret="+testenv.WriteFile(t, "secret", fx.Secret("shared")), "--rotate-every=90d",
		"--hooks="+testenv.WriteFile(t, "hooks.yaml", `{version: 1, postSwap: {exec: {command: ["true"]}}}`))
	m.API.Etcd.Put("/keyturn/records/registry#rotation",
		[]byte(`{"version": 1, "last": {"member": "cp1", "started": "2026-01-02T03:04:05Z", "completed": "2026-01-02T03:05:05Z"}}`))
	m.StartDaemon()
	m.AwaitInSync()
	m.Deliver(source + "# an edit\n")

	var metrics []string
	testenv.Eventually(t, func() error {
		if metrics = scrape(t, m); len(missing(released(t, "metrics.txt"), metrics)) > 0 {
			return fmt.Errorf("released, and now gone or changed: %q", missing(released(t, "metrics.txt"), metrics))
		}
		return nil
	})
	keeps(t, "metrics.txt", metrics)

	for _, route := range []string{
		"/livez", "/livez/ping", "/livez/reloader", "/readyz", "/readyz/config",
		"/healthz", "/healthz/kms-providers", "/healthz/kms-v2/vault",
	} {
		fx.Equal(t, route, get(t, m, route), "ok")
	}

	// TestJSON holds the command to its fields, and this the route to the command.
	testenv.Eventually(t, func() error {
		printed, _, _ := m.Keyturn("status", "-o", "json")
		if want, got := fields(t, printed), fields(t, get(t, m, "/status")); !slices.Equal(got, want) {
			return fmt.Errorf("/status has the fields %q, and the command %q", got, want)
		}
		return nil
	})
}

func get(t *testing.T, m *rig.Machine, route string) string {
	t.Helper()
	code, body, err := m.Get(route)
	fx.Must(t, err)
	fx.Equal(t, "status of "+route, code, http.StatusOK)
	return body
}

func fields(t *testing.T, document string) []string {
	t.Helper()
	var object map[string]json.RawMessage
	fx.Must(t, json.Unmarshal([]byte(document), &object))
	return slices.Sorted(maps.Keys(object))
}

// scrape lists keyturn's metrics, each with its type and its labels.
func scrape(t *testing.T, m *rig.Machine) (lines []string) {
	t.Helper()
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(get(t, m, "/metrics")))
	fx.Must(t, err)
	for name, family := range families {
		if !strings.HasPrefix(name, "keyturn_") && !strings.HasPrefix(name, "workqueue_") {
			continue
		}
		lines = append(lines, name+" is a "+strings.ToLower(family.GetType().String()))
		for _, label := range family.GetMetric()[0].GetLabel() {
			lines = append(lines, name+" has the label "+label.GetName())
		}
	}
	return lines
}
