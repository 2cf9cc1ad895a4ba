// Package ledger is how the daemons of one cluster coordinate: a single etcd
// key, changed only by compare-and-swap, that says what each member's API
// server may be running. It holds names and fingerprints, never secrets.
//
// The key has no etcd lease. A dead daemon's API server may still be writing,
// so a member leaves only when an operator removes it.
package ledger

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/record"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// Version is the format that this release reads and writes.
const Version = 1

// Ledger is the key's value.
type Ledger struct {
	Version int               `json:"version"`
	Members map[string]Member `json:"members"`
	// Removed has the last serial of each member that was removed, so that its
	// absence does not look like a restored etcd.
	Removed Serials `json:"removed,omitempty"`
	// Dismissed has the etcd revision at which a Lease was declared dead, and its
	// last renewal. A Lease that has been renewed since counts again.
	Dismissed map[string]int64 `json:"dismissed,omitempty"`
	// Awaited are the members that have not registered since the ledger was
	// found to have gone backwards.
	Awaited []string `json:"awaited,omitempty"`

	// Revision is the key's in etcd, and 0 if there is no key.
	Revision int64 `json:"-"`
}

// Serials maps members' names to their serials.
type Serials map[string]int64

// Member is one daemon's record. Only that daemon writes it.
type Member struct {
	// ID comes from the state directory, and Run is new for each process.
	ID  string `json:"id"`
	Run string `json:"run"`
	// Lease is the name of the API server's identity Lease.
	Lease string `json:"lease"`
	// Serial goes up whenever Server changes.
	Serial int64 `json:"serial"`
	plan.Server
	Samples []Sample `json:"canaries,omitempty"`
	Trials  []Trial  `json:"trials,omitempty"`
	// Rewrite asks any member with the same source to rewrite.
	Rewrite bool `json:"rewrite,omitempty"`

	// The rest is for people, and no step depends on it.
	SourceHash string `json:"sourceHash,omitempty"`
	LiveHash   string `json:"liveHash,omitempty"`
	Summary
	LastSeen time.Time `json:"lastSeen"`
}

// Summary is as much of a member's status as the others show.
type Summary struct {
	Phase      status.Phase  `json:"phase,omitempty"`
	Reason     status.Reason `json:"reason,omitempty"`
	WaitingFor []string      `json:"waitingFor,omitempty"`
	Trouble    string        `json:"trouble,omitempty"`
}

// Heartbeat is how often a member with no news renews its record. Only messages
// depend on it, never a step.
const Heartbeat = 20 * time.Second

// TroubleAt returns what is wrong on the member's machine, its silence included.
func (m Member) TroubleAt(now time.Time) string {
	if m.Silent(now) {
		return "its keyturn has not been seen since " + m.LastSeen.Format(time.RFC3339)
	}
	return m.Trouble
}

// New returns the ledger of a cluster that has none.
func New() *Ledger { return &Ledger{Version: Version, Members: map[string]Member{}} }

var format = record.Format[*Ledger]{Version: Version, Valid: (*Ledger).wellFormed, Subject: "the ledger in etcd"}

// Decode parses the key's value.
func Decode(data []byte) (*Ledger, error) {
	l, err := format.Decode(data)
	if errors.Is(err, record.ErrDamaged) {
		err = fault.Wrap(err).WithHint("delete its key with etcdctl, and the members will register again")
	}
	if err != nil {
		return nil, fmt.Errorf("%s %w", format.Subject, err)
	}
	return l, nil
}

func (l *Ledger) wellFormed() bool {
	for _, m := range l.Members {
		if !plan.WellFormed(slices.Concat(m.Running, m.Draining)...) {
			return false
		}
	}
	return l.Members != nil
}

// Clone returns a ledger that can be changed without changing l.
func (l *Ledger) Clone() *Ledger {
	c := *l
	c.Members, c.Removed = maps.Clone(l.Members), maps.Clone(l.Removed)
	c.Dismissed, c.Awaited = maps.Clone(l.Dismissed), slices.Clone(l.Awaited)
	return &c
}

// Names returns the members' names in order.
func (l *Ledger) Names() []string { return slices.Sorted(maps.Keys(l.Members)) }

// Serials returns every serial, those of removed members too. While they stay
// the same, no member has reserved or confirmed anything.
func (l *Ledger) Serials() Serials {
	serials := Serials{}
	maps.Copy(serials, l.Removed)
	maps.Copy(serials, l.Seen())
	return serials
}

// CauseOf explains a failure to read or write the ledger.
func CauseOf(err error) *status.Cause {
	if cause, ok := errors.AsType[*status.Cause](err); ok {
		return cause
	}
	if errors.Is(err, record.ErrDamaged) || errors.Is(err, record.ErrNewer) {
		return status.Waiting.Because(status.LedgerUnreadable, "%w", err)
	}
	cause := status.Waiting.Because(status.EtcdUnavailable, "%w", err)
	cause.Hint = cmp.Or(cause.Hint, "until it is back, keys can be added but not promoted or retired")
	return cause
}

// Silent reports whether a member's daemon should have been heard from by now.
func (m Member) Silent(now time.Time) bool {
	return !m.LastSeen.IsZero() && now.Sub(m.LastSeen) > 3*Heartbeat
}
