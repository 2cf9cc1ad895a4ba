package status

import "time"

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
