package monitoring_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/kms/kmstest"
)

// Enough of PromQL for our own queries, which promtool has found valid.
var (
	selector = regexp.MustCompile(`\b((?:keyturn|workqueue|process|go)_\w+|up)\b(?:\{([^}]*)\})?`)
	matcher  = regexp.MustCompile(`(\w+)(=~|!~|!=|=)"([^"]*)"`)
	grouping = regexp.MustCompile(`\b(?:by|without|on) \(([^)]*)\)`)
	shown    = regexp.MustCompile(`\{\{(?: \$labels\.)?(\w+) ?\}\}`)
)

// exported holds the values of each label of each metric.
type exported map[string]map[string][]string

func scrape(addr string) (exported, error) {
	resp, err := http.Get("http://" + addr + "/metrics")
	if err != nil {
		return nil, err
	}
	defer func() { _ = resp.Body.Close() }()
	metrics := exported{"up": {}}
	decoder := expfmt.SampleDecoder{Dec: expfmt.NewDecoder(resp.Body, expfmt.ResponseFormat(resp.Header)), Opts: &expfmt.DecodeOptions{}}
	for samples := (model.Vector{}); decoder.Decode(&samples) == nil; {
		for _, sample := range samples {
			name := string(sample.Metric[model.MetricNameLabel])
			if metrics[name] == nil {
				metrics[name] = map[string][]string{}
			}
			for label, value := range sample.Metric {
				metrics[name][string(label)] = append(metrics[name][string(label)], string(value))
			}
		}
	}
	return metrics, nil
}

// check returns what q uses that is not exported.
func (e exported) check(q query) error {
	var errs []error
	fromPrometheus := []string{"job", "instance"}
	labels := slices.Clone(fromPrometheus)
	selectors := selector.FindAllStringSubmatch(q.expr, -1)
	if len(selectors) == 0 {
		return fmt.Errorf("%s: none of our metrics", q.expr)
	}
	for _, s := range selectors {
		metric, ok := e[s[1]]
		if !ok {
			errs = append(errs, fmt.Errorf("no metric %s", s[1]))
		}
		for label := range metric {
			labels = append(labels, label)
		}
		for _, m := range matcher.FindAllStringSubmatch(s[2], -1) {
			if slices.Contains(fromPrometheus, m[1]) {
				continue
			}
			for pattern := range strings.SplitSeq(m[3], "|") {
				if !slices.ContainsFunc(metric[m[1]], regexp.MustCompile("^"+pattern+"$").MatchString) {
					errs = append(errs, fmt.Errorf("no %s has %s=%q", s[1], m[1], pattern))
				}
			}
		}
	}
	for _, list := range append(grouping.FindAllStringSubmatch(q.expr, -1), shown.FindAllStringSubmatch(q.text, -1)...) {
		for label := range strings.SplitSeq(list[1], ", ") {
			if !slices.Contains(labels, label) {
				errs = append(errs, fmt.Errorf("%s: no label %s", q.expr, label))
			}
		}
	}
	return errors.Join(errs...)
}

const source = `
apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources:
- resources: [secrets]
  providers:
  - kms: {apiVersion: v2, name: test, endpoint: %q}
  - identity: {}
- resources: [podtemplates]
  providers:
  - aescbc: {keys: [{name: key1, secret: MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=}]}
`

// TestQueriesUseWhatTheDaemonExports gives a daemon a reason to export every
// series: a cluster, a client certificate, a KMS, an unreadable object and a hook that fails.
func TestQueriesUseWhatTheDaemonExports(t *testing.T) {
	dir := testenv.SocketDir(t)
	plugin, err := kmstest.Start(kmstest.Config{Socket: dir + "/kms.sock"})
	fx.Must(t, err)
	t.Cleanup(func() { plugin.Stop() })
	content := fmt.Sprintf(source, plugin.Endpoint())
	live, config := testenv.WriteFile(t, "live.yaml", content), testenv.WriteFile(t, "source.yaml", content)
	server := testenv.StartAPIServer(t, testenv.APIServerOptions{EncryptionConfig: live})
	fx.Must(t, server.PutSecret("default", "a", "b"))
	server.Etcd.Put("/registry/podtemplates/default/damaged", []byte("k8s:enc:aescbc:v1:key1:damaged"))
	fx.Must(t, os.WriteFile(config, []byte(content+"# an edit, for the hook to run\n"), 0o600))
	hooks := testenv.WriteFile(t, "hooks.yaml", `{version: 1, postSwap: {exec: {command: ["false"]}}}`)
	addr := testenv.Addr(t)
	certFile, keyFile := server.CA.Issue("admin", "system:masters")
	kubeconfig := server.KubeconfigFor(clientcmdapi.AuthInfo{ClientCertificate: certFile, ClientKey: keyFile})
	daemon := testenv.Start(t, testenv.Keyturn(t), append([]string{
		"run", "--config=" + config, "--publish=" + live, "--state-dir=" + dir + "/state", "--listen=" + addr, "--hooks=" + hooks,
		"--kubeconfig=" + kubeconfig, "--rotate-every=90d",
	}, server.Etcd.Flags()...)...)

	queries := dashboardQueries(t)
	for _, r := range alerts(t) {
		annotations, err := json.Marshal(r.Annotations)
		fx.Must(t, err)
		queries = append(queries, query{r.Expr, string(annotations)})
	}
	var metrics exported
	testenv.Eventually(t, func() error {
		if daemon.Exited() {
			t.Fatal("the daemon ended")
		}
		if metrics, err = scrape(addr); err != nil {
			return err
		}
		var errs []error
		for _, q := range queries {
			errs = append(errs, metrics.check(q))
		}
		return errors.Join(errs...)
	})

	for _, wrong := range []query{
		{expr: "keyturn_phases"},
		{expr: `keyturn_phase{phase=~"Waiting|Stuck"}`},
		{expr: `keyturn_phase{state="Waiting"}`},
		{expr: "sum by (key) (keyturn_phase)"},
		{"keyturn_phase", "{{ $labels.key }}"},
	} {
		if metrics.check(wrong) == nil {
			t.Errorf("the check lets %q pass", wrong)
		}
	}
}
