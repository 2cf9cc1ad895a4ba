package preflight

import (
	"errors"
	"fmt"
	"slices"

	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// Status is how a check ended.
type Status string

// Only Failed and Unknown stand in the way of a rotation.
const (
	Passed  Status = "passed"
	Skipped Status = "skipped" // does not apply
	Failed  Status = "failed"
	Unknown Status = "unknown" // whatever had the answer is unreachable
	Ignored Status = "ignored" // Failed or Unknown, but named in Options.Ignore
)

// Report has every check, always in the same order.
type Report struct {
	OK bool `json:"ok"`
	// Partial means that checks were skipped for lack of a flag, and not because they do not apply.
	Partial bool    `json:"partial"`
	Checks  []Check `json:"checks"`
}

// Check is one line of a Report. Its Message may have a hint on a second line.
type Check struct {
	Name    string `json:"name"`
	Status  Status `json:"status"`
	Message string `json:"message"`
}

// Has reports whether any check ended with status.
func (r Report) Has(status Status) bool {
	return slices.ContainsFunc(r.Checks, func(c Check) bool { return c.Status == status })
}

// Summary says in a line how much an OK report has shown.
func (r Report) Summary() string {
	count := map[Status]int{}
	for _, c := range r.Checks {
		count[c.Status]++
	}
	counts := fmt.Sprintf("%d of %d checks passed, %d skipped, %d ignored", count[Passed], len(r.Checks), count[Skipped], count[Ignored])
	if r.Partial {
		return "Preflight is incomplete (" + counts + "). For the rest, give --kubeconfig, the etcd flags and --publish."
	}
	return "Preflight passed (" + counts + ")."
}

type notApplicable string

func (e notApplicable) Error() string { return string(e) }

func outcome(name, message string, err error) Check {
	switch {
	case err == nil:
		return Check{name, Passed, message}
	case errors.As(err, new(notApplicable)):
		return Check{name, Skipped, err.Error()}
	case fault.IsUnknown(err):
		return Check{name, Unknown, err.Error()}
	}
	return Check{name, Failed, err.Error()}
}
