package status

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
