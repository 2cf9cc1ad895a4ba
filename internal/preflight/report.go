package preflight

import (
	"errors"
	"slices"

	"github.com/keyturn-project/keyturn/internal/fault"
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
	OK     bool    `json:"ok"`
	Checks []Check `json:"checks"`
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
