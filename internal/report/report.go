// Package report makes the daemon's status from a snapshot of what it knows. It
// does no I/O, and no step depends on it.
package report

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/fault"
	"github.com/keyturn-project/keyturn/internal/gate"
	"github.com/keyturn-project/keyturn/internal/ledger"
	"github.com/keyturn-project/keyturn/internal/scan"
	"github.com/keyturn-project/keyturn/internal/share"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/text"
	"github.com/keyturn-project/keyturn/kms"
)

// tamperingShown is how long status warns of a change to the published file.
const tamperingShown = 24 * time.Hour

// Snapshot is all that the daemon knows at one moment: what the gate concluded,
// and what each of the other loops found last.
type Snapshot struct {
	*gate.Snapshot
	Rewriter Rewriter
	// Audit is nil until there has been one.
	Audit *Audit
	// AuditFailing means that a later one has failed.
	AuditFailing bool
	KMS          []kms.Health
	KeyIDs       []status.KeyID
	// Lost are the keys that a KMS has lost, which may be newer than Audit.
	Lost scan.LostKeys
	// Rotation is the cluster's unfinished one, if there is one.
	Rotation *status.Rotation
	// Share is nil without sharing, and Schedule without a schedule.
	Share    *share.View
	Schedule *Schedule
	// PostSwap is how the last of those hooks failed, if it did.
	PostSwap *string
	// Faults are further warnings, in words already.
	Faults []string
}

// Rewriter is how the daemon's rewrites are going.
type Rewriter struct {
	// Progress is set during a rewrite, and Failure after one that left work undone.
	Progress *status.Rewrite
	Failure  *status.Cause
	// Pause is why a rewrite stands still, and Leftovers what the last one could never move.
	Pause, Leftovers *status.Cause
}

// Status puts a snapshot into words.
func Status(s Snapshot) status.Status {
	if s.At.IsZero() {
		return status.Status{Cause: status.Cause{Phase: status.Starting, Message: "the first pass has not ended"}, Member: s.Member}
	}
	cause, conditions := s.headline(), s.conditions()
	out := status.Status{
		Cause: *cause, SourceHash: s.SourceHash, LiveHash: s.Tracker.Hash(), LiveEvidence: s.Tracker.Evidence, Member: s.Member,
		Approved: s.Approved, Steps: s.steps(), Rewrite: s.Rewriter.Progress, Members: s.rows(cause),
		Conditions: conditions, Rotation: s.Rotation, Schedule: s.Schedule.status(), KeyIDs: s.KeyIDs, Warnings: s.warnings(cause, conditions),
	}
	if s.Survey != nil {
		out.Premises = s.Survey.Premises
	}
	if s.Published != nil {
		out.PublishedHash, out.WriteKeys = s.Published.Hash(), writeKeys(s.Published.Shape())
	}
	return out
}

// Summary is what the other members are told.
func Summary(s Snapshot) ledger.Summary {
	cause := s.headline()
	return ledger.Summary{Phase: cause.Phase, Reason: cause.Reason, WaitingFor: cause.WaitingFor, Trouble: s.ownTrouble(cause)}
}

func (s Snapshot) steps() []status.Step {
	if s.Source == nil {
		return nil
	}
	isRewrite := func(step status.Step) bool { return step.Kind == status.RewriteStep }
	steps := slices.Concat(s.Done, s.Ahead)
	if i := slices.IndexFunc(steps, isRewrite); i >= 0 {
		steps = slices.Concat(steps[:i+1], slices.DeleteFunc(slices.Clone(steps[i+1:]), isRewrite))
	}
	return steps
}

func (s Snapshot) warnings(headline *status.Cause, conditions []status.Condition) []string {
	var warnings []string
	add := func(c *status.Cause) {
		if c != nil && c.Reason != headline.Reason {
			warnings = append(warnings, c.Message)
		}
	}
	add(s.Tracker.Trouble(s.At))
	switch {
	case !s.HasEtcd:
		warnings = append(warnings, "with no etcd flags keyturn assumes one API server, which is not safe for several")
	case s.LedgerErr != nil && !errors.Is(s.LedgerErr, context.Canceled):
		add(ledger.CauseOf(s.LedgerErr))
	case s.Survey == nil || s.Survey.Unsure != nil: // the Leases were not read
	case len(s.Survey.Strangers) > 0 && headline.Reason != status.UnknownAPIServer:
		warnings = append(warnings, "no keyturn runs beside the API server on "+strings.Join(s.Survey.Strangers, ", "))
	case s.Tracker.Evidence != "" && s.Survey.Lease == nil:
		warnings = append(warnings, "etcd has no identity Lease for this API server, so other servers may be going unnoticed too")
	}
	warnings = append(warnings, s.peerWarnings(headline)...)
	if s.Tampering != "" && s.At.Sub(s.TamperedAt) < tamperingShown {
		warnings = append(warnings, fmt.Sprintf("at %s %s", s.TamperedAt.UTC().Format(time.RFC3339), s.Tampering))
	}
	if s.SaveErr != nil {
		warnings = append(warnings, "cannot write the state: "+fault.Message(s.SaveErr))
	}
	if s.Rewrite.Wanted {
		add(s.Rewriter.Failure)
		add(s.Rewriter.Leftovers)
	}
	for _, c := range conditions {
		said := slices.Contains(warnings, c.Message) || c.Reason == string(status.UnknownAPIServer) || c.Type == status.KMSHealthy // in other words
		if c.Status == status.False && !said {
			warnings = append(warnings, c.Message)
		}
	}
	if r := s.Rotation; r != nil && !r.Delivered {
		warnings = append(warnings, fmt.Sprintf("the rotation that %s started is waiting for its source to be delivered here", r.Member))
	}
	if a := s.currentAudit(); a != nil {
		for _, pattern := range a.Unmatched(s.Published.Shape()) {
			warnings = append(warnings, fmt.Sprintf("the published file lists %q, which matches no resource; if it is misspelt, what you meant is not encrypted", pattern))
		}
	}
	for _, h := range s.KMS {
		if h.Err != nil && len(s.Lost.Of(h.Provider)) == 0 { // which Readable has said
			warnings = append(warnings, text.Safe(h.Provider)+" is unhealthy: "+fault.Message(h.Err))
		}
	}
	if s.PostSwap != nil {
		warnings = append(warnings, *s.PostSwap)
	}
	return slices.Concat(warnings, s.divergedPlugins(), s.shareWarnings(headline), s.Schedule.warnings(), s.Faults)
}

func writeKeys(shape config.Shape) map[string]string {
	keys := make(map[string]string, len(shape.Rules))
	for pattern, readers := range shape.Rules {
		keys[pattern] = readers[0].String()
	}
	return keys
}
