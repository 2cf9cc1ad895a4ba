package daemon

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/fault"
	"github.com/keyturn-project/keyturn/internal/gate"
	"github.com/keyturn-project/keyturn/internal/ledger"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/share"
	"github.com/keyturn-project/keyturn/internal/status"
)

const (
	// shareRecords starts the names of sharing's records.
	shareRecords = "share/"
	// shareInterval is for what sends no event: heartbeats, and etcd coming back.
	shareInterval = 5 * time.Second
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
		Store: shareStore{d.store}, Disk: d.sharer.dir, Now: d.clock.Now, Ages: d.scheduler.ages,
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
	for d.sharer.wake.awaitFor(ctx, d.clock, shareInterval) {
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

// shareStore is a share.Store.
type shareStore struct{ store *ledger.Store }

func (s shareStore) List(ctx context.Context) (map[string]share.Stored, error) {
	records, err := s.store.List(ctx, shareRecords)
	stored := map[string]share.Stored{}
	for _, r := range records {
		stored[strings.TrimPrefix(r.Name, shareRecords)] = share.Stored{Data: r.Data, Revision: r.Revision}
	}
	return stored, err
}

func (s shareStore) Put(ctx context.Context, key string, data []byte, revision int64) error {
	_, err := s.store.Put(ctx, shareRecords+key, data, revision)
	return err
}

func (s shareStore) Members(ctx context.Context) ([]string, error) {
	l, err := s.store.Load(ctx)
	if err != nil {
		return nil, err
	}
	return l.Names(), nil
}

func collectSharing(out sink, v *share.View) {
	out.gauge("share_generation", "The generation that the source is, or is an edit of.", float64(v.Generation(v.Source)))
	for _, flaw := range share.Flaws {
		out.send(prometheus.CounterValue, "share_ignored_records_total", "Shared records in etcd that were not acted on.", float64(v.Counts[flaw]), "flaw", string(flaw))
	}
}
