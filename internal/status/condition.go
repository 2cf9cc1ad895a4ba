package status

import "encoding/json"

// Condition is one thing that has to be so for the data to be safe, in Kubernetes' form.
type Condition struct {
	Type    ConditionType `json:"type"`
	Status  Verdict       `json:"status"`
	Reason  string        `json:"reason"`
	Message string        `json:"message"`
	Hint    string        `json:"hint,omitempty"`
}

// ConditionType names a condition.
type ConditionType string

// The conditions.
const (
	Readable     ConditionType = "Readable"     // no stored object is unreadable
	Verified     ConditionType = "Verified"     // every premise that can be checked holds
	KMSHealthy   ConditionType = "KMSHealthy"   // each KMS provider of the published file works
	Encrypted    ConditionType = "Encrypted"    // no object of a listed resource is in plaintext
	Rewritten    ConditionType = "Rewritten"    // none is stale
	Recoverable  ConditionType = "Recoverable"  // a backup of etcd can be read without the machines
	Unblocked    ConditionType = "Unblocked"    // no change and no rotation is waiting for a person
	Maintained   ConditionType = "Maintained"   // the installation will get through the next rotation and upgrade
	PeersHealthy ConditionType = "PeersHealthy" // every other member is there, and has every condition true
	Fresh        ConditionType = "Fresh"        // no scheduled rotation is overdue
)

// ConditionTypes lists the conditions, the gravest first.
var ConditionTypes = []ConditionType{Readable, Verified, KMSHealthy, Recoverable, Encrypted, Rewritten, Maintained, Unblocked, Fresh, PeersHealthy}

// Premise is something about keyturn's surroundings that its steps rest on.
type Premise struct {
	Name    string  `json:"name"`
	State   Verdict `json:"state"`
	Message string  `json:"message"`
	// Cause is set if the state is Unknown or False. One that is Skipped is assumed, and holds nothing back.
	Cause *Cause `json:"-"`
}

// MarshalJSON spells the verdict as premises do.
func (p Premise) MarshalJSON() ([]byte, error) {
	type spelt Premise
	p.State = Verdict(PremiseWords[p.State])
	return json.Marshal(spelt(p))
}

// Verdict returns the worst of the conditions'. With none, it is Unknown.
func (s Status) Verdict() Verdict {
	if len(s.Conditions) == 0 {
		return Unknown
	}
	return Worst(s.Conditions, func(c Condition) Verdict { return c.Status })
}

// First returns the gravest condition that has this status.
func (s Status) First(t Verdict) (Condition, bool) {
	for _, c := range s.Conditions {
		if c.Status == t {
			return c, true
		}
	}
	return Condition{}, false
}
