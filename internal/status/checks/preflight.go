package checks

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/keyturn-project/keyturn/internal/kube/connect"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// Defaults for Options.
const (
	DefaultNamespace  = "kube-system"
	DefaultJobTimeout = 2 * time.Minute
)

// Options say what preflight is to check.
type Options struct {
	// Cluster may be nil, or lack any part. Checks that need it then do not apply.
	Cluster *connect.Cluster
	// Publish is the file that the API server should be reading. If it is empty,
	// Config is a file that should have the same content. If both are, the file
	// is the one in Cluster's manifest.
	Publish, Config string
	// ManifestDir is where to look for static Pods if Cluster has no manifest.
	ManifestDir string
	// StateDir, if set, is the daemon's.
	StateDir string
	// Ignore names the checks whose failure does not count, or is "all".
	Ignore []string
	// DryRun leaves out the canaries, so that nothing is created.
	DryRun bool
	// Namespace is for the canaries. Empty means DefaultNamespace.
	Namespace string
	// JobImage, if set, asks for a canary Job that runs it with the argument
	// "-v". There is no default, as only the operator knows what the Nodes can
	// pull. The zero JobTimeout means its default.
	JobImage   string
	JobTimeout time.Duration
}

// ValidateIgnore rejects a name that no check has, which would otherwise ignore
// nothing, silently.
func ValidateIgnore(ignore []string) error {
	names := []string{"all"}
	for _, c := range list {
		if c.In&inPreflight != 0 {
			names = append(names, c.Name)
		}
	}
	for _, name := range ignore {
		if !containsFold(names, name) {
			return fault.Errorf("there is no check named %q", name).WithHint("use any of %s", strings.Join(names, ", "))
		}
	}
	return nil
}

func containsFold(names []string, name string) bool {
	return slices.ContainsFunc(names, func(n string) bool { return strings.EqualFold(strings.TrimSpace(n), strings.TrimSpace(name)) })
}

// Report has every check of preflight, always in the same order.
type Report struct {
	OK bool `json:"ok"`
	// Partial means that checks were skipped for lack of a flag, and not because they do not apply.
	Partial bool   `json:"partial"`
	Checks  []Line `json:"checks"`
}

// Line is one check in a Report. Its Message may have a hint on a second line.
type Line struct {
	Name    string         `json:"name"`
	Status  status.Verdict `json:"status"`
	Message string         `json:"message"`
}

// MarshalJSON spells the verdict as preflight does.
func (l Line) MarshalJSON() ([]byte, error) {
	type spelt Line
	l.Status = status.Verdict(status.PreflightWords[l.Status])
	return json.Marshal(spelt(l))
}

// Preflight checks that a cluster is fit for a key rotation, and returns when the canaries are gone.
func Preflight(ctx context.Context, opts Options) Report {
	s := &subject{Options: opts}
	if opts.Cluster != nil {
		s.Cluster = *opts.Cluster
	}
	found := s.probe(ctx, inPreflight)
	_, fileErr := s.needFile()
	report := Report{Partial: s.API == nil || s.Etcd == nil || errors.As(fileErr, new(notApplicable))}
	for _, c := range list {
		finding, ran := found[c.Name]
		if finding.Fails() && (containsFold(opts.Ignore, c.Name) || containsFold(opts.Ignore, "all")) {
			finding.Verdict = status.Ignored
		}
		if ran {
			report.Checks = append(report.Checks, Line{c.Name, finding.Verdict, fault.Errorf("%s", finding.Message).WithHint("%s", finding.Hint).Error()})
		}
	}
	report.OK = report.Verdict() == status.True
	return report
}

// Verdict returns the worst of the checks'.
func (r Report) Verdict() status.Verdict {
	return status.Worst(r.Checks, func(l Line) status.Verdict { return l.Status })
}

// Blocking returns the checks that stand in the way of a rotation.
func (r Report) Blocking() []Line {
	return slices.DeleteFunc(slices.Clone(r.Checks), func(l Line) bool { return l.Status != status.False && l.Status != status.Unknown })
}

// Summary says in a line how much an OK report has shown.
func (r Report) Summary() string {
	count := map[status.Verdict]int{}
	for _, c := range r.Checks {
		count[c.Status]++
	}
	counts := fmt.Sprintf("%d of %d checks passed, %d skipped, %d ignored", count[status.True], len(r.Checks), count[status.Skipped], count[status.Ignored])
	if r.Partial {
		return "Preflight is incomplete (" + counts + "). For the rest, give --kubeconfig, the etcd flags and --publish."
	}
	return "Preflight passed (" + counts + ")."
}
