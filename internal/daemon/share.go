package daemon

import (
	"context"
	"strings"
	"time"

	"github.com/keyturn-project/keyturn/internal/daemon/share"
	"github.com/keyturn-project/keyturn/internal/gate"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// sharer is the loop that shares the source. member is nil without --share-secret.
type sharer struct {
	member *share.Member
	dir    share.Dir
}

func (d *daemon) wireSharing(ctx context.Context, cfg *gate.Config) (err error) {
	d.sharer = sharer{dir: share.OpenDir(d.StateDir, d.Source)}
	if len(d.ShareSecrets) == 0 {
		return nil
	}
	cfg.Holds = append(cfg.Holds, d.sharer.hold)
	d.sharer.member, err = share.New(ctx, share.Config{
		Name: d.MemberName, Signer: share.Signer{Prefix: d.Cluster.Etcd.Prefix(), Secrets: d.ShareSecrets},
		Store: share.Etcd{Store: d.store}, Disk: d.sharer.dir, Now: d.clock.Now, Ages: d.rotator.Ages,
	})
	return err
}

// view returns nil without sharing.
func (s *sharer) view() *share.View {
	if s.member == nil {
		return nil
	}
	return s.member.View()
}

// hold is a gate.Hold.
func (s *sharer) hold(in plan.Input, step *plan.Step) *status.Cause {
	cause := s.view().Hold(in.Source.Hash())
	addsReaders := step != nil && !step.Reserve
	switch {
	case cause == nil:
		return nil
	case addsReaders && onlyMends(in, step):
		return nil
	case cause.Reason == status.SourceConflict || in.MembersUnknown == nil:
		return cause
	case step == nil || addsReaders:
		return nil // nothing can be shared now, and readers must not wait for etcd
	}
	return cause
}

// onlyMends reports whether a step puts back what someone took out of the
// published file, and brings in no key of the source's.
func onlyMends(in plan.Input, step *plan.Step) bool {
	return len(in.Overwritten) > 0 && in.Published != nil && len(in.NewKeys(step.File)) == 0
}

// shareAspect is the part of a snapshot that sharing acts on.
type shareAspect struct {
	source, members string
	verdict         share.Gate
	hasLedger       bool
}

func shareAspectOf(s *gate.Snapshot) shareAspect {
	aspect := shareAspect{source: s.SourceHash, verdict: verdictOf(s), hasLedger: s.LedgerErr == nil}
	if s.Ledger != nil {
		aspect.members = strings.Join(s.Ledger.Names(), " ")
	}
	return aspect
}

func verdictOf(s *gate.Snapshot) share.Gate {
	if s.Survey == nil {
		return share.Gate{}
	}
	verdict := share.Gate{Unpublished: s.Published == nil && s.Failure == nil}
	// While the gate is unsure of the cluster, it has not come to the rules that refuse.
	isPublished := s.Published != nil && s.Published.Hash() == s.SourceHash
	writesRevoked := isPublished && s.Decision.Wait != nil && s.Decision.Wait.Reason == status.KeyRevoked
	if s.Accepted && !writesRevoked && (isPublished || s.Survey.MembersUnknown == nil) {
		verdict.Accepted = s.SourceHash
	}
	return verdict
}

// syncShare exchanges the source with the other members.
func (d *daemon) syncShare(ctx context.Context) time.Duration {
	before := d.sharer.view()
	d.sharer.member.Pass(ctx, verdictOf(d.gate.Snapshot()))
	after := d.sharer.view()
	if !holdsAlike(before, after) {
		d.reloader.Reload()
	}
	d.loops.rotate.Wake()
	return after.Rest()
}

// holdsAlike reports whether two views would hold back the same sources.
func holdsAlike(a, b *share.View) bool {
	return a.Chain.Newest() == b.Chain.Newest() && a.Base == b.Base && a.Choice == b.Choice && (a.Trouble == nil) == (b.Trouble == nil)
}

func (d *daemon) Share(ctx context.Context, take share.Side) (share.Summary, error) {
	if d.sharer.member == nil {
		return share.Summary{}, fault.Errorf("this daemon does not share its source").WithHint("run every member with --share-secret")
	}
	if take != "" {
		d.syncShare(ctx) // so that the choice is against the newest generation
		if err := d.sharer.member.Take(take); err != nil {
			return share.Summary{}, err
		}
		d.reloader.Reload()
	}
	d.syncShare(ctx)
	return d.sharer.dir.Summarize(d.sharer.view()), nil
}
