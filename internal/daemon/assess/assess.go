// Package assess makes the daemon's status from a snapshot of what it knows. It
// does no I/O, and no step depends on it.
package assess

import (
	"slices"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/daemon/share"
	"github.com/keyturn-project/keyturn/internal/gate"
	"github.com/keyturn-project/keyturn/internal/recovery"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	"github.com/keyturn-project/keyturn/internal/store/scan"
	"github.com/keyturn-project/keyturn/kms"
)

// Snapshot is all that the daemon knows at one moment: what the gate concluded,
// and what each of the other loops found last.
type Snapshot struct {
	*gate.Snapshot
	Rewriter Rewriter
	// Audit is nil until there has been one.
	Audit *Audit
	// AuditFailing means that the last attempt at one failed.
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
	// Recovery is what the flags say. Sealed is nil until the keys have been gone through.
	Recovery recovery.Choice
	Sealed   *recovery.State
	// Damaged are the paths of the archived files that cannot be read.
	Damaged []string
	// Upkeep has the findings about the installation, by name.
	Upkeep map[string]status.Finding
	// CertificateEnds is when the daemon's client certificate does, if it has one.
	CertificateEnds time.Time
	// Hazards are those of the published file.
	Hazards []string
	// OpenToAll are the paths of the configs whose keys every user of the machine can read.
	OpenToAll []string
	// Revoked and Unaware are as in checks.Facts.
	Revoked map[string]string
	Unaware []string
	// Scrub is nil until etcd's record has been read.
	Scrub *Scrub
	// Healths are the members' own accounts of themselves.
	Healths map[string]ledger.Health
	// PostSwap is why the postSwap hooks failed when they last ran, if they did.
	PostSwap *string
	// Faults are further warnings, which are shown as they are.
	Faults []string
}

// Audit is a scan that decrypted all that is stored.
type Audit struct {
	*scan.Result
	At time.Time
	// Hash is that of the config that the objects were read with.
	Hash string
	// Restores counts those of etcd before the scan began.
	Restores int64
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
	cause := s.Headline()
	if cause.Phase == status.Starting {
		return status.Status{Cause: *cause, Member: s.Member}
	}
	facts := s.facts()
	s.addUpkeep(facts.Found, cause)
	conditions := facts.Conditions()
	out := status.Status{
		Cause: *cause, SourceHash: s.SourceHash, LiveHash: s.Tracker.Hash(), LiveEvidence: s.Tracker.Evidence, Member: s.Member,
		Approved: s.Approved, Steps: s.steps(), Rewrite: s.Rewriter.Progress, Members: s.Members(cause),
		Conditions: conditions, Rotation: s.Rotation, Schedule: s.Schedule.status(), KeyIDs: s.KeyIDs,
		Warnings: slices.Concat(s.warnings(cause, conditions), facts.Warnings()), RecoveryKeys: s.Recovery.Fingerprints(),
	}
	if s.Survey != nil {
		out.Premises = s.Survey.Premises
	}
	if s.Published != nil {
		out.PublishedHash, out.WriteKeys = s.Published.Hash(), writeKeys(s.Published.Shape())
	}
	return out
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

func writeKeys(shape config.Shape) map[string]string {
	keys := make(map[string]string, len(shape.Rules))
	for pattern, readers := range shape.Rules {
		keys[pattern] = readers[0].String()
	}
	return keys
}
