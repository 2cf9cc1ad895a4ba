package statedir

import (
	"slices"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/confirm"
	"github.com/keyturn-project/keyturn/internal/ledger"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/status"
)

// Version is the format of the state directory that this release reads and writes.
const Version = 1

// Record is what the daemon cannot observe afresh after a restart. It has no
// "current phase": each pass derives the next step anew.
type Record struct {
	Version int `json:"version"`
	// Published is the hash of what the published file should hold.
	Published string `json:"published,omitempty"`
	// Pending is a publish that may or may not have happened.
	Pending *Pending `json:"pending,omitempty"`
	// Displaced are the hashes of published files that someone else overwrote.
	Displaced []string       `json:"displaced,omitempty"`
	Live      confirm.Record `json:"live,omitzero"`
	// Lease is the name of the API server's Lease, once the server has shown it.
	Lease string `json:"lease,omitempty"`
	// Seen is the newest ledger that this member has read.
	Seen ledger.Serials `json:"seen,omitempty"`

	// Source is the hash that Approved and Steps belong to.
	Source   string             `json:"source,omitempty"`
	Approved []status.Allowance `json:"approved,omitempty"`
	// Steps are those taken so far, for display.
	Steps []status.Step `json:"steps,omitempty"`
	// RewriteFor is the hash of a source for which a rewrite has been asked.
	RewriteFor string `json:"rewriteFor,omitempty"`
}

// Pending is written before the published file is replaced.
type Pending struct {
	Hash string `json:"hash"`
	// Stamp is that of the file it is to replace.
	Stamp string `json:"stamp"`
}

func (r Record) wellFormed() bool {
	shapes := slices.Concat(r.Live.Running, r.Live.Draining)
	watched := r.Live.Given || r.Live.Evidence != "" || r.Live.Origin != ""
	return r.Version == Version && (!watched || len(r.Live.Running) > 0) &&
		!slices.ContainsFunc(shapes, func(s config.Shape) bool { return !plan.WellFormed(s) })
}

// Event is a line of the history.
type Event struct {
	Time time.Time `json:"time"`
	Kind EventKind `json:"kind"`
	Hash string    `json:"hash"`
	// Detail is a step's summary, or what was approved.
	Detail string `json:"detail,omitempty"`
}

// EventKind says what happened to a config.
type EventKind string

// The kinds of event.
const (
	Published EventKind = "published"
	Adopted   EventKind = "adopted"  // found at the published path on the first start
	Foreign   EventKind = "foreign"  // written there by someone else
	Restored  EventKind = "restored" // put back after a deletion or damage
	Approved  EventKind = "approved"
)
