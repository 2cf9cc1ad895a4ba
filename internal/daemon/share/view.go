package share

import (
	"fmt"
	"strings"
	"time"

	"github.com/keyturn-project/keyturn/internal/rotation"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// View is what a member found last. It is never changed once made.
type View struct {
	State
	// Source is the hash of the source when the last pass ended.
	Source string
	// Asking is whether the newest generation has yet to arrive.
	Asking bool
	// Members has this one and each in the ledger, with the zero Announcement for
	// one that has none. It is nil if etcd could not be read.
	Members map[string]Announcement
	// Trouble is what went wrong in the last pass, and Unwritable why the source cannot be replaced.
	Trouble, Unwritable error
	// Ignored has the last bad record at each key, and Unusable the other
	// members' announcements that are bad now. Counts are since the start.
	Ignored, Unusable []Ignored
	Counts            map[Flaw]int64
}

// Generation returns the one that the source with this hash is, or is an edit of, or 0.
func (s State) Generation(hash string) int64 {
	if number := s.Chain.Number(hash); number > 0 {
		return number
	}
	return s.Base.Number
}

// Rest returns how long the next pass can wait if nothing sends an event. Only a
// heartbeat is due, unless something has failed or has yet to arrive.
func (v *View) Rest() time.Duration {
	if v.Members == nil || v.Trouble != nil || v.Asking {
		return 5 * time.Second
	}
	return heartbeat / 2
}

// ForSchedule returns what a member's announcement says, which may be nothing.
func (v *View) ForSchedule(name string) rotation.Member {
	a := v.Members[name]
	return rotation.Member{Name: name, Heard: a.Time, Source: a.Source, Current: a.Standing == Current, Writable: a.Writable, Ages: a.Ages}
}

// Hold returns why the gate may not publish the source with this hash, or nil.
func (v *View) Hold(hash string) *status.Cause {
	newest := v.Chain.Newest()
	switch standing := v.Standing(hash); {
	case standing == Current || standing == Missing:
		return nil
	case standing == Behind && hash == v.Base.Hash:
		return nil // the gate may finish what it has begun
	case standing.IsConflict() && v.chosen(hash) == "":
		return status.Waiting.Because(status.SourceConflict, "%s; it is not published, shared or overwritten", v.describe(hash)).
			WithHint(`"keyturn share" shows both; then run it with --take=cluster, or with --take=local to give every member this file`)
	case v.Trouble != nil:
		return status.Waiting.Because(status.SourceUnshared, "the source is not the cluster's: %w", v.Trouble)
	case decide(v.State, hash, Gate{}) == replace:
		return status.Converging.Because(status.SourceUnshared, "the source is about to be replaced by generation %d", newest.Number)
	default:
		return status.Converging.Because(status.SourceUnshared, "the source is about to become generation %d", newest.Number+1)
	}
}

func (v *View) describe(hash string) string {
	newest := v.Chain.Newest()
	theirs := fmt.Sprintf("generation %d, from %s", newest.Number, newest.Member)
	switch v.Standing(hash) {
	case Current:
		return "the source is " + theirs
	case Behind:
		return fmt.Sprintf("the source is generation %d, and the cluster is at %s", v.Chain.Number(hash), theirs)
	case Edited:
		return "the source has not been shared yet"
	case Missing:
		return "the source is missing, or cannot be read"
	case PutBack:
		return fmt.Sprintf("the source has been put back to generation %d, and the cluster is at %s", v.Chain.Number(hash), theirs)
	case Concurrent:
		return fmt.Sprintf("the source is an edit of generation %d, and the cluster has gone on to %s", v.Base.Number, theirs)
	case Forked:
		return fmt.Sprintf("the source was generation %d, but does not lead to the cluster's %s, as can happen after a restore of etcd", v.Base.Number, theirs)
	default:
		return "the source differs from the cluster's, which is " + theirs
	}
}

// Faults returns what is wrong besides a conflict, with hints.
func (v *View) Faults() []error {
	var faults []error
	if v.Trouble != nil {
		faults = append(faults, v.Trouble)
	} else if v.Unwritable != nil {
		faults = append(faults, fmt.Errorf("edits on other members will not reach this one: %w", v.Unwritable))
	}
	newest := v.Chain.Newest()
	if v.Asking {
		faults = append(faults, fault.Errorf("generation %d, from %s, has not arrived yet", newest.Number, newest.Member).
			WithHint(`start keyturn there; if that machine is gone, run "keyturn share --take=local"`))
	}
	if v.Source == "" && !v.Asking && len(v.Chain) > 0 && v.Trouble == nil {
		faults = append(faults, fault.Errorf(`the source is missing, and "keyturn share --take=cluster" would bring back generation %d`, newest.Number))
	}
	for _, bad := range v.Unusable {
		name := strings.TrimPrefix(bad.Record, keyOf(memberKind, "")+"/")
		faults = append(faults, fmt.Errorf("%s gets no source from this member: %s", name, bad))
	}
	return faults
}
