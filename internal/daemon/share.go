package daemon

import (
	"context"
	"fmt"
	"slices"

	"github.com/keyturn-project/keyturn/internal/config"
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
	wake   signal
	// told is the gate's last snapshot, as far as sharing cares.
	told string
}

func (d *daemon) wireSharing(ctx context.Context, cfg *gate.Config) (err error) {
	d.sharer = sharer{dir: share.OpenDir(d.StateDir, d.Source), wake: newSignal()}
	if len(d.ShareSecrets) == 0 {
		return nil
	}
	cfg.Holds = append(cfg.Holds, d.sharer.hold)
	d.sharer.member, err = share.New(ctx, share.Config{
		Name: d.MemberName, Signer: share.Signer{Prefix: d.Cluster.Etcd.Prefix(), Secrets: d.ShareSecrets},
		Store: share.Etcd{Store: d.store}, Disk: d.sharer.dir, Now: d.clock.Now, Ages: d.scheduler.ages,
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
	case cause.Reason == status.SourceConflict || in.Unsure == nil:
		return cause
	case step == nil || addsReaders:
		return nil // nothing can be shared now, and readers must not wait for etcd
	}
	return cause
}

// onlyMends reports whether a step puts back what someone took out of the
// published file, and brings in no key of the source's.
func onlyMends(in plan.Input, step *plan.Step) bool {
	if len(in.Overwritten) == 0 || in.Published == nil {
		return false
	}
	files := append([]*config.File{in.Published}, in.Overwritten...)
	for _, keys := range step.File.Shape().Rules {
		for _, key := range keys {
			has := func(f *config.File) bool { _, found := f.Entry(key); return found }
			if key != config.Plaintext && !slices.ContainsFunc(files, has) {
				return false
			}
		}
	}
	return true
}

// onSnapshot wakes the loop for a new verdict or member, and not for each of the gate's passes.
func (s *sharer) onSnapshot(snapshot *gate.Snapshot) {
	told := fmt.Sprint(snapshot.SourceHash, verdictOf(snapshot), snapshot.LedgerErr == nil)
	if snapshot.Ledger != nil {
		told += fmt.Sprint(snapshot.Ledger.Names())
	}
	if told != s.told {
		s.told = told
		s.wake.send()
	}
}

func verdictOf(s *gate.Snapshot) share.Gate {
	if s.Survey == nil {
		return share.Gate{}
	}
	verdict := share.Gate{Unpublished: s.Published == nil && s.Failure == nil}
	// While the gate is unsure of the cluster, it has not come to the rules that refuse.
	isPublished := s.Published != nil && s.Published.Hash() == s.SourceHash
	if s.Accepted && (isPublished || s.Survey.Unsure == nil) {
		verdict.Accepted = s.SourceHash
	}
	return verdict
}

func (d *daemon) runSharing(ctx context.Context) {
	for d.sharer.wake.awaitFor(ctx, d.clock, d.sharer.view().Rest()) {
		d.sharePass(ctx)
	}
}

func (d *daemon) sharePass(ctx context.Context) {
	basisOfHold := func(v *share.View) string { return fmt.Sprint(v.Chain.Newest(), v.Base, v.Choice, v.Trouble) }
	before := basisOfHold(d.sharer.view())
	d.sharer.member.Pass(ctx, verdictOf(d.gate.Snapshot()))
	if basisOfHold(d.sharer.view()) != before {
		d.reloader.Reload()
	}
	d.scheduler.wake.send()
}

func (d *daemon) Share(ctx context.Context, take share.Side) (share.Summary, error) {
	if d.sharer.member == nil {
		return share.Summary{}, fault.Errorf("this daemon does not share its source").WithHint("run every member with --share-secret")
	}
	if take != "" {
		d.sharePass(ctx) // so that the choice is against the newest generation
		if err := d.sharer.member.Take(take); err != nil {
			return share.Summary{}, err
		}
		d.reloader.Reload()
	}
	d.sharePass(ctx)
	return d.sharer.dir.Summarize(d.sharer.view()), nil
}
