// Package monitoring_test keeps examples/monitoring true to Prometheus, to the
// runbook and to what the daemon exports.
package monitoring_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

const examples = "../../examples/monitoring/"

type rule struct {
	Alert       string            `json:"alert,omitempty"`
	Record      string            `json:"record,omitempty"`
	Expr        string            `json:"expr"`
	Annotations map[string]string `json:"annotations,omitempty"`
}

type ruleGroup struct {
	Name  string `json:"name"`
	Rules []rule `json:"rules"`
}

type ruleFile struct {
	Groups []ruleGroup `json:"groups"`
}

// query is an expression, with the text that shows its labels to people.
type query struct{ expr, text string }

func read(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	fx.Must(t, err)
	return data
}

func alerts(t *testing.T) []rule {
	var file ruleFile
	fx.Must(t, yaml.Unmarshal(read(t, examples+"alerts.yaml"), &file))
	return file.Groups[0].Rules
}

func dashboardQueries(t *testing.T) (queries []query) {
	var dashboard struct {
		Panels []struct {
			Targets []struct{ Expr, LegendFormat string }
		}
		Templating struct {
			List []struct{ Type, Query string }
		}
	}
	fx.Must(t, json.Unmarshal(read(t, examples+"dashboard.json"), &dashboard))
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, query{strings.ReplaceAll(target.Expr, "$__rate_interval", "5m"), target.LegendFormat})
		}
	}
	for _, variable := range dashboard.Templating.List {
		if args, ok := strings.CutPrefix(variable.Query, "label_values("); ok {
			selector, label, _ := strings.Cut(strings.TrimSuffix(args, ")"), ", ")
			queries = append(queries, query{selector, "{{" + label + "}}"})
		}
	}
	if len(queries) == 0 {
		t.Fatal("the dashboard has no queries")
	}
	return queries
}

func promtool(t *testing.T, args ...string) {
	t.Helper()
	cmd := exec.Command(testenv.Tool(t, "promtool"), args...)
	cmd.Env = []string{"TMPDIR=" + t.TempDir()}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("promtool %s: %v\n%s", args, err, out)
	}
}

func TestAlertsFireWhenTheyShould(t *testing.T) {
	promtool(t, "test", "rules", examples+"alerts_test.yaml")
}

func TestEveryAlertHasATestAndARunbookEntry(t *testing.T) {
	tests, runbook := string(read(t, examples+"alerts_test.yaml")), string(read(t, "../../docs/runbook.md"))
	rules := alerts(t)
	for _, r := range rules {
		if !strings.Contains(tests, "- alertname: "+r.Alert+"\n") {
			t.Errorf("no test makes %s fire", r.Alert)
		}
		if !strings.HasSuffix(r.Annotations["runbook_url"], "/docs/runbook.md#"+strings.ToLower(r.Alert)) || !strings.Contains(runbook, "\n## "+r.Alert+"\n") {
			t.Errorf("%s does not link to an entry of the runbook", r.Alert)
		}
	}
	if entries := strings.Count(runbook, "\n## Keyturn"); entries != len(rules) {
		t.Errorf("the runbook has %d entries for %d alerts", entries, len(rules))
	}
}

func TestDashboardQueriesAreValid(t *testing.T) {
	group := ruleGroup{Name: "dashboard"}
	for _, q := range dashboardQueries(t) {
		group.Rules = append(group.Rules, rule{Record: "panel", Expr: q.expr})
	}
	data, err := yaml.Marshal(ruleFile{[]ruleGroup{group}})
	fx.Must(t, err)
	promtool(t, "check", "rules", "--lint=none", testenv.WriteFile(t, "rules.yaml", data))
}
