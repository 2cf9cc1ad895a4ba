package status

import (
	"time"
)

// Condition is one thing that has to be so for the data to be safe, in Kubernetes' form.
type Condition struct {
	Type    ConditionType `json:"type"`
	Status  Truth         `json:"status"`
	Reason  string        `json:"reason"`
	Message string        `json:"message"`
	Hint    string        `json:"hint,omitempty"`
}

// ConditionType names a condition.
type ConditionType string

// The conditions.
const (
	Readable   ConditionType = "Readable"   // no stored object is unreadable
	Verified   ConditionType = "Verified"   // every premise that can be checked holds
	KMSHealthy ConditionType = "KMSHealthy" // each KMS provider of the published file works
	Encrypted  ConditionType = "Encrypted"  // no object of a listed resource is in plaintext
	Rewritten  ConditionType = "Rewritten"  // none is stale
	Fresh      ConditionType = "Fresh"      // no scheduled rotation is overdue
)

// Truth is a condition's status.
type Truth string

// A condition is True only on evidence.
const (
	True    Truth = "True"
	False   Truth = "False"
	Unknown Truth = "Unknown"
)

// Premise is something about keyturn's surroundings that its steps rest on.
type Premise struct {
	Name    string       `json:"name"`
	State   PremiseState `json:"state"`
	Message string       `json:"message"`
	// Cause is set if the state is Pending or Disproved.
	Cause *Cause `json:"-"`
}

// PremiseState is how far a premise is known to hold.
type PremiseState string

// The states.
const (
	Checked   PremiseState = "checked"
	Assumed   PremiseState = "assumed" // it cannot be checked here, and holds nothing back
	Pending   PremiseState = "pending"
	Disproved PremiseState = "false"
)

// First returns the gravest condition that has this status.
func (s Status) First(t Truth) (Condition, bool) {
	for _, c := range s.Conditions {
		if c.Status == t {
			return c, true
		}
	}
	return Condition{}, false
}

// Rotation is the cluster's rotation that is unfinished.
type Rotation struct {
	// Member is where it was started.
	Member  string    `json:"member"`
	Started time.Time `json:"started"`
	NewKeys []string  `json:"newKeys,omitempty"`
	// Delivered is whether this machine's source writes the new keys.
	Delivered bool `json:"delivered"`
}

// Schedule is that of --rotate-every.
type Schedule struct {
	Every  string `json:"every"`
	Window string `json:"window,omitempty"`
	// Last is the end of the rotation that brought in the write keys, Due when the
	// oldest of them comes of age, and Next when a rotation can start.
	Last time.Time `json:"last,omitzero"`
	Due  time.Time `json:"due,omitzero"`
	Next time.Time `json:"next,omitzero"`
	// HeldBy is what stands in the way of the next.
	HeldBy string `json:"heldBy,omitempty"`
	Hint   string `json:"hint,omitempty"`
}

// KeyID is the key that a KMS v2 provider encrypts with.
type KeyID struct {
	Provider string `json:"provider"`
	ID       string `json:"keyID"`
	// Since is when any member first saw it.
	Since time.Time `json:"since,omitzero"`
}
