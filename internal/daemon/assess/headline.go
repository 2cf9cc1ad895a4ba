package assess

import (
	"cmp"
	"slices"

	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/status/checks"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// Headline picks what most needs saying.
func (s Snapshot) Headline() *status.Cause {
	if s.At.IsZero() {
		return status.Starting.Because("", "the first pass has not ended")
	}
	cause := s.ofSteps()
	if cause.Reason == status.KeyInUse && s.Rewriter.Leftovers != nil && s.Rewrite.Blocked == nil && !s.Rewrite.Awaited {
		cause = s.Rewriter.Leftovers
	}
	if cause.Reason == status.KeyInUse && s.Rewrite.Wanted {
		cause = cmp.Or(s.Rewrite.Blocked, status.Converging.Because(status.Rewriting, "%s", cause.Message))
	}
	if cause.Reason == status.Rewriting && s.Rewriter.Failure != nil {
		cause = s.Rewriter.Failure
	}
	audit, progress := checks.Facts{Scan: s.currentScan()}, s.Rewriter.Progress
	unreadable := audit.Unreadable()
	switch {
	case progress != nil && (cause.Phase == status.InSync || cause.Reason == status.Draining || cause.Reason == status.Rewriting):
		return cmp.Or(s.Rewriter.Pause, status.Converging.Because(status.Rewriting, "moving %s to the write key", text.Count(progress.Total, "object")))
	case cause.Phase == status.InSync && s.Restores > 0 && unreadable != nil && len(audit.Scan.Rescues) > 0:
		return unreadable // a restore has brought back objects under a retired key
	case cause.Phase == status.InSync && s.Rotation != nil && s.Rotation.Delivered:
		return status.Converging.Because(status.Rewriting, "the rotation ends once no API server can be writing under an old key or a previous KMS key ID, and a scan then finds nothing stale")
	case (cause.Reason == status.KeyInUse || cause.Reason == status.RewriteFailed) && unreadable != nil:
		return new(*cause).WithHint("%s; to leave behind those that no key reads, run %s", cause.Hint, plan.Approval(s.SourceHash, status.AllowUnreadable))
	case cause.NeedsSource:
		return s.withAllLacking(*cause)
	case s.joining() && (cause.Reason == status.KeyMissing || cause.Reason == status.PeerKeyMismatch):
		return new(*cause).WithHint("to join the cluster, copy the source from one of its members; or else %s", cause.Hint)
	}
	return cause
}

// ofSteps says where the gate stands on the way to the source.
func (s Snapshot) ofSteps() *status.Cause {
	step, wait := s.Decision.Step, s.Decision.Wait
	trouble := s.Tracker.Trouble(s.At)
	serverIsBehind := s.Unconfirmed() && trouble != nil
	switch {
	case s.Failure != nil:
		return s.Failure
	case s.awaitsSource():
		return status.Waiting.Because(status.SourceUnshared, "there is no source here, and none has come from another member yet").
			WithHint(`"keyturn share" shows why; on the first machine, run "keyturn init"`)
	case s.Source == nil:
		return status.Refused.Because(status.SourceInvalid, "%w", s.SourceErr)
	case step != nil:
		return status.Converging.Because(status.Publishing, "checking and publishing the next step: %s", step.Summary)
	case wait != nil && wait.Reason == status.UnknownAPIServer && serverIsBehind:
		return trouble // when machines are set up in turn, this one is to be finished first
	case wait != nil && wait.Phase != status.Converging && (wait.Reason != status.PeerPending || trouble == nil):
		return wait
	case s.Survey.MembersUnknown != nil && slices.Contains(status.LedgerInDoubt, s.Survey.MembersUnknown.Reason):
		return s.Survey.MembersUnknown
	case serverIsBehind:
		return trouble
	case s.Survey.FailedPremise != nil && s.Survey.FailedPremise.Phase == status.Waiting && (wait != nil || s.Survey.FailedPremise.Reason != status.PeersUnseen):
		return s.Survey.FailedPremise
	case wait != nil:
		return wait
	case s.Unconfirmed():
		return s.Tracker.Awaiting("the source is published; the API server polls for it once a minute")
	case s.Rewrite.Awaited && s.Rewrite.Blocked != nil:
		return s.Rewrite.Blocked
	case s.Rewrite.Awaited && !s.Rewrite.Drained:
		return status.Converging.Because(status.Draining, "writes under the previous key may still be in flight")
	case s.Rewrite.Awaited:
		return status.Converging.Because(status.Rewriting, "moving stored objects to the write key")
	case !s.HasServer:
		return status.InSync.Because("", "the source is published")
	case trouble != nil || !s.Tracker.Answered():
		return status.InSync.Because("", "the source is published, and the API server ran it when it last answered")
	}
	return status.InSync.Because("", "the source is published, and the API server runs it")
}
