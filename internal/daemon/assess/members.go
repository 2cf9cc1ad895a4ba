package assess

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// Members describes the members as the ledger last had them.
func (s Snapshot) Members(headline *status.Cause) []status.Member {
	l := s.Ledger
	if l == nil || (s.cutOff() && len(l.Members) > 1) {
		return nil // the others' old records would be taken for current, or for a sign that they are down
	}
	var rows []status.Member
	for _, name := range l.Names() {
		m := l.Members[name]
		row := status.Member{
			Name: name, Phase: m.Phase, Reason: m.Reason, SourceHash: m.SourceHash, LiveHash: m.LiveHash,
			LastSeen: m.LastSeen, WaitingFor: m.WaitingFor, Trouble: m.TroubleAt(s.At),
		}
		if s.Share != nil {
			row.Generation = s.Share.Members[name].Generation
		}
		if name == s.Member && m.Run == s.Own.Run {
			row.Trouble = s.ownTrouble(headline)
		}
		if slices.Contains(l.Awaited, name) {
			row.Phase = status.Waiting
			row.Reason = status.LedgerRestored
			row.LiveHash = ""
			row.WaitingFor = nil
			row.Trouble = "its keyturn has not registered since the ledger went backwards, so this record is out of date"
		}
		if shape, ok := m.Published(); ok {
			row.PublishedHash = shape.Hash
			row.WriteKeys = writeKeys(shape)
			row.SameKeys = s.sameKeys(m)
		}
		rows = append(rows, row)
	}
	return rows
}

func (s Snapshot) sameKeys(m ledger.Member) bool {
	theirs, _ := m.Published()
	return s.Published != nil && plan.SameKeys(theirs, s.Published.Shape())
}

// cutOff reports whether the ledger could not be read when it was last tried.
func (s Snapshot) cutOff() bool {
	err := s.LedgerErr
	return err != nil && !errors.Is(err, context.Canceled) && !errors.Is(err, ledger.ErrConflict) &&
		ledger.CauseOf(err).Reason != status.DuplicateMember
}

// joining reports whether this is a new machine in a cluster that has keys.
func (s Snapshot) joining() bool {
	return s.Published == nil && s.Survey != nil && slices.ContainsFunc(s.Survey.Peers, func(m plan.Member) bool { return len(m.Running) > 0 })
}

// withAllLacking makes a hint to deliver the source name every machine that it
// applies to. The planner explains a wait by one member alone.
func (s Snapshot) withAllLacking(cause status.Cause) *status.Cause {
	var lacking, conflicting []string
	for _, name := range cause.WaitingFor {
		m := s.Ledger.Members[name]
		if m.SourceHash == s.SourceHash || s.sameKeys(m) {
			continue
		}
		lacking = append(lacking, name)
		if m.Reason == status.PeerPending && slices.Contains(m.WaitingFor, s.Member) {
			conflicting = append(conflicting, name)
		}
	}
	switch {
	case len(lacking) > 0 && s.sharesWith(lacking):
		return cause.WithHint(`if the source does not reach %s by itself, "keyturn share" there shows why`, strings.Join(lacking, ", "))
	case len(conflicting) > 0:
		return cause.WithHint("the sources conflict, as this machine is waited for by %s in turn; choose one source and deliver it to every machine",
			strings.Join(conflicting, ", "))
	case len(lacking) > 0:
		return cause.WithHint("deliver the same source to %s", strings.Join(lacking, ", "))
	}
	return &cause
}

// peerWarnings keeps a machine that is in sync with its own source from looking
// as if the whole cluster were.
func (s Snapshot) peerWarnings(headline *status.Cause) (warnings []string) {
	if s.Ledger == nil || s.LedgerErr != nil || headline.Phase != status.InSync {
		return nil
	}
	for _, name := range s.Ledger.Names() {
		m := s.Ledger.Members[name]
		if name != s.Member && m.Phase == status.Waiting && m.SourceHash != s.SourceHash && slices.Contains(m.WaitingFor, s.Member) {
			warnings = append(warnings, fmt.Sprintf("%s is waiting for this machine, and has another source (%s)", name, text.ShortHash(m.SourceHash)))
		}
	}
	return warnings
}

// Summary is what the other members are told.
func (s Snapshot) Summary(headline *status.Cause) ledger.Summary {
	return ledger.Summary{Phase: headline.Phase, Reason: headline.Reason, WaitingFor: headline.WaitingFor, Trouble: s.ownTrouble(headline)}
}

// ownTrouble says, with no names that a source chose, what keeps this machine from moving.
func (s Snapshot) ownTrouble(headline *status.Cause) string {
	if trouble := s.Tracker.Trouble(s.At); trouble != nil {
		return trouble.Message
	}
	if s.PluginOut {
		return "a KMS plugin of its published file does not answer (if the socket has moved, link the old path to the new one)"
	}
	switch headline.Reason {
	case status.SourceInvalid, status.SourceConflict, status.KeyNameReused, status.KeyRevoked, status.KeyMissing, status.NoSafeStep, status.UnsafeStep, status.ApprovalNeeded,
		status.KMSUnhealthy, status.HookFailed, status.PublishFailed, status.NoEvidence,
		status.EtcdElsewhere, status.EtcdOverrideMissing:
		return fmt.Sprintf("its status is %s (%s)", headline.Phase, headline.Reason)
	default:
		return ""
	}
}
