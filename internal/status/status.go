// Package status is what the daemon says about itself. The JSON names are a
// promise to users: add fields and reasons, and never rename one.
package status

import (
	"fmt"
	"time"

	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// Phase says who has to act.
type Phase string

// The phases.
const (
	Starting   Phase = "Starting"   // the first pass has not ended
	InSync     Phase = "InSync"     // the source is published, and live if that can be known
	Converging Phase = "Converging" // steps are under way and need nobody
	Waiting    Phase = "Waiting"    // the message says who must do what
	Refused    Phase = "Refused"    // the source must change
)

// Phases lists every phase.
var Phases = []Phase{Starting, InSync, Converging, Waiting, Refused}

// Cause says why the cluster is not at the source yet.
type Cause struct {
	Phase   Phase  `json:"phase"`
	Reason  Reason `json:"reason"`
	Message string `json:"message"`
	Hint    string `json:"hint,omitempty"`
	// WaitingFor names the members that have to move first.
	WaitingFor []string `json:"waitingFor,omitempty"`
	// NeedsSource means that they would, if they were given this source.
	NeedsSource bool `json:"-"`
}

// Because returns a Cause in the given phase. It formats as fmt.Errorf does, and
// the hint of an error given to %w becomes the Cause's own.
func (p Phase) Because(reason Reason, format string, args ...any) *Cause {
	message, hint := fault.Split(fmt.Errorf(format, args...))
	return &Cause{Phase: p, Reason: reason, Message: message, Hint: hint}
}

// WithHint sets what to do next, and returns c.
func (c *Cause) WithHint(format string, args ...any) *Cause {
	c.Hint = fmt.Sprintf(format, args...)
	return c
}

// Rejects reports whether the source will go no further unless it is changed or approved.
func (c *Cause) Rejects() bool {
	return c.Phase == Refused || c.Reason == ApprovalNeeded || c.Reason == NoSafeStep
}

// Error returns the message and the hint.
func (c *Cause) Error() string { return c.Unwrap().Error() }

// Unwrap returns the message and the hint as any other error has them.
func (c *Cause) Unwrap() error { return fault.Errorf("%s", c.Message).WithHint("%s", c.Hint) }

// Status is the state of one daemon, and of the members that it can see.
type Status struct {
	Cause
	SourceHash    string `json:"sourceHash"`
	PublishedHash string `json:"publishedHash"`
	// LiveHash is empty unless an API server has shown what it runs.
	LiveHash     string   `json:"liveHash"`
	LiveEvidence Evidence `json:"liveEvidence,omitempty"`
	Member       string   `json:"member"`
	// WriteKeys maps each of the published file's rules to its write key.
	WriteKeys map[string]string `json:"writeKeys,omitempty"`
	Steps     []Step            `json:"steps,omitempty"`
	Approved  []Allowance       `json:"approved,omitempty"`
	Rewrite   *Rewrite          `json:"rewrite,omitempty"`
	Members   []Member          `json:"members,omitempty"`
	// Conditions are in order of gravity.
	Conditions []Condition `json:"conditions,omitempty"`
	Premises   []Premise   `json:"premises,omitempty"`
	Rotation   *Rotation   `json:"rotation,omitempty"`
	Schedule   *Schedule   `json:"schedule,omitempty"`
	KeyIDs     []KeyID     `json:"keyIDs,omitempty"`
	// RecoveryKeys are the fingerprints of the public keys that this member seals keys to.
	RecoveryKeys []string `json:"recoveryKeys,omitempty"`
	// Warnings are faults that hold up no step.
	Warnings []string `json:"warnings,omitempty"`
}

// Evidence is how the API server showed that it runs a config.
type Evidence string

// Only ByHash names the file. The others are all that servers before 1.34 offer.
const (
	ByHash    Evidence = "hash"
	ByReload  Evidence = "reload"
	ByRestart Evidence = "restart"
	ByQuiet   Evidence = "quiet" // it polled the file and found nothing new
)

// Allowance is something that only an operator's approval permits.
type Allowance string

// The allowances.
const (
	AllowPlaintext    Allowance = "plaintext"
	AllowDropKey      Allowance = "drop-key"
	AllowUnreadable   Allowance = "unreadable"
	AllowUnhealthyKMS Allowance = "unhealthy-kms"
	AllowOldKey       Allowance = "old-key"
	AllowChanges      Allowance = "changes"
)

// Allowances lists every allowance.
var Allowances = []Allowance{AllowPlaintext, AllowDropKey, AllowUnreadable, AllowUnhealthyKMS, AllowOldKey, AllowChanges}

// StepKind names a step on the way to the source.
type StepKind string

// The kinds of step. All but RewriteStep publish a file.
const (
	PublishStep StepKind = "publish" // the first file, or one with the same keys
	StageStep   StepKind = "stage"
	PromoteStep StepKind = "promote"
	RewriteStep StepKind = "rewrite"
	RetireStep  StepKind = "retire"
)

// Step is one line of the way to the source.
type Step struct {
	Kind    StepKind `json:"kind"`
	Summary string   `json:"summary"`
	Done    bool     `json:"done"`
}

// Rewrite is the progress of a rewrite that this member is running.
type Rewrite struct {
	Done  int64 `json:"done"`
	Total int64 `json:"total"`
}

// Member is one control-plane machine, as the ledger has it.
type Member struct {
	Name          string            `json:"name"`
	Phase         Phase             `json:"phase"`
	Reason        Reason            `json:"reason,omitempty"`
	SourceHash    string            `json:"sourceHash"`
	PublishedHash string            `json:"publishedHash"`
	LiveHash      string            `json:"liveHash"`
	WriteKeys     map[string]string `json:"writeKeys,omitempty"`
	LastSeen      time.Time         `json:"lastSeen"`
	WaitingFor    []string          `json:"waitingFor,omitempty"`
	// Generation is the one that its source is, or is an edit of, if it shares that.
	Generation int64 `json:"generation,omitempty"`
	// SameKeys is whether its published file has the same keys as this member's.
	SameKeys bool `json:"sameKeys"`
	// Trouble is a fault on the member's own machine.
	Trouble string `json:"trouble,omitempty"`
}
