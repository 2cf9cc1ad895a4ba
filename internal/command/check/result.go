package check

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/status"
)

// Result answers "could the API server be given exactly this file now?". Its JSON names are a promise to users.
type Result struct {
	Verdict status.Verdict `json:"verdict"`
	// Message says in a line what the verdict rests on.
	Message string `json:"message"`
	Hash    string `json:"hash,omitempty"`
	// CurrentHash is that of the config that Changes start from, if one is known.
	CurrentHash string `json:"currentHash,omitempty"`
	plan.Changes
	// Findings are the reasons for any verdict but Yes, the decisive ones first.
	Findings []Finding `json:"findings"`
	// Revision and Usage are set once etcd has been read in full. Usage leaves
	// out plaintext objects that neither config has a rule for.
	Revision int64   `json:"revision,omitempty"`
	Usage    []Usage `json:"usage"`
	// Steps are what the daemon would do with the file as its source.
	Steps    []status.Step `json:"steps"`
	Warnings []string      `json:"warnings"`
}

// Finding is one reason not to say yes.
type Finding struct {
	Verdict status.Verdict `json:"verdict"`
	Reason  status.Reason  `json:"reason"`
	Message string         `json:"message"`
	Hint    string         `json:"hint,omitempty"`
}

// Usage counts the stored objects of one resource under one key.
type Usage struct {
	Resource string `json:"resource"`
	Key      string `json:"key"`
	// Objects includes Unreadable, which are those that the file cannot read.
	Objects    int64 `json:"objects"`
	Unreadable int64 `json:"unreadable"`
}

func newResult() *Result {
	return &Result{
		Verdict:  status.True,
		Changes:  plan.Changes{Added: []string{}, Promoted: []string{}, Dropped: []string{}, Moved: []string{}},
		Findings: []Finding{}, Usage: []Usage{}, Steps: []status.Step{}, Warnings: []string{},
	}
}

func (r *Result) find(f Finding) {
	if slices.Contains(r.Findings, f) {
		return
	}
	at := slices.IndexFunc(r.Findings, func(other Finding) bool { return f.Verdict == status.False && other.Verdict != status.False })
	if at < 0 {
		at = len(r.Findings)
	}
	r.Findings = slices.Insert(r.Findings, at, f)
	r.Verdict, r.Message = r.Findings[0].Verdict, r.Findings[0].Message
}

func (r *Result) object(verdict status.Verdict, cause *status.Cause) {
	r.find(Finding{verdict, cause.Reason, cause.Message, cause.Hint})
}

func (r *Result) warn(format string, args ...any) {
	r.Warnings = append(r.Warnings, fmt.Sprintf(format, args...))
}

// MarshalJSON spells the verdicts as yes, no and unknown.
func (r Result) MarshalJSON() ([]byte, error) {
	type spelt Result
	r.Verdict, r.Findings = status.Verdict(status.CheckWords[r.Verdict]), slices.Clone(r.Findings)
	for i, f := range r.Findings {
		r.Findings[i].Verdict = status.Verdict(status.CheckWords[f.Verdict])
	}
	return json.Marshal(spelt(r))
}
