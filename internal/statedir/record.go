package statedir

import (
	"path/filepath"
	"slices"

	"github.com/keyturn-project/keyturn/internal/gate/confirm"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	"github.com/keyturn-project/keyturn/internal/store/record"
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
	// Overwritten are the hashes of published files that someone else overwrote.
	Overwritten []string `json:"displaced,omitempty"`
	// Tracked is what the API server may be running.
	Tracked confirm.Record `json:"live,omitzero"`
	// Lease is the name of the API server's Lease, once the server has shown it.
	Lease string `json:"lease,omitempty"`
	// Etcd is the last verdict on whether the API server writes to the etcd that keyturn reads.
	Etcd EtcdVerdict `json:"etcd,omitzero"`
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

// EtcdVerdict stands while the API server is down, and so cannot show where it writes.
type EtcdVerdict struct {
	// Servers are the addresses that keyturn had then.
	Servers string `json:"servers"`
	Proved  bool   `json:"proved"`
}

// Pending is written before the published file is replaced.
type Pending struct {
	Hash string `json:"hash"`
	// Stamp is that of the file it is to replace.
	Stamp string `json:"stamp"`
	// StillOverwritten is as in plan.Step.
	StillOverwritten bool `json:"stillOverwritten,omitempty"`
}

var recordFormat = record.Format[Record]{Version: Version, Indent: true, Newline: true, Valid: Record.wellFormed}

func (r Record) wellFormed() bool {
	watched := r.Tracked.Given || r.Tracked.Evidence != "" || r.Tracked.Origin != ""
	return (!watched || len(r.Tracked.Running) > 0) && plan.WellFormed(slices.Concat(r.Tracked.Running, r.Tracked.Draining)...)
}

// Peek reads a state directory's member ID and record, beside a daemon or without one.
func Peek(dir string) (id string, r Record, err error) {
	m, err := read(memberFormat, filepath.Join(dir, memberFile))
	if err != nil {
		return "", r, err
	}
	r, err = read(recordFormat, filepath.Join(dir, recordFile))
	return m.ID, r, err
}
