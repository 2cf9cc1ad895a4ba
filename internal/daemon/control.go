package daemon

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/keyturn-project/keyturn/internal/command/check"
	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/daemon/assess"
	"github.com/keyturn-project/keyturn/internal/daemon/control"
	"github.com/keyturn-project/keyturn/internal/gate/survey"
	"github.com/keyturn-project/keyturn/internal/kmsplugin/kmsclient"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/recovery"
	"github.com/keyturn-project/keyturn/internal/rotation/rewrite"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	"github.com/keyturn-project/keyturn/internal/store/scan"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// calls returns what the control socket offers.
func (d *daemon) calls() control.Daemon {
	return control.Daemon{
		Report: d.Report, Refresh: d.Refresh, Approve: d.Approve, Strands: d.Strands, Check: d.Check,
		Keys: d.Keys, BeginRotation: d.BeginRotation, AbandonRotation: d.AbandonRotation, Revoke: d.Revoke, Route: d.Route,
		AskRewrite: d.AskRewrite, Stale: d.Stale, Rescan: d.Rescan, RemoveMember: d.RemoveMember, Share: d.Share,
	}
}

func (d *daemon) Report(context.Context) (control.Report, error) {
	// These are read first: once they show a rotation or a rewrite as ended, the status is from after that.
	rotations, rewriteFor := d.rotator.Rotations(), d.gate.Rewrites.AskedFor()
	s := d.snapshot()
	r := control.Report{
		Rotations: rotations, ServerSilent: !s.Tracker.Answered(),
		RewriteFor: rewriteFor, Status: assess.Status(s), SourcePath: d.Source, PublishedPath: d.dir.PublishedPath(),
		Cluster: d.Cluster.Options, HasEtcd: d.Cluster.Etcd != nil, HasServer: d.Cluster.API != nil, KeyLost: len(s.Lost) > 0,
		MayMakeKeys: d.Recovery.Made(),
	}
	if err := s.Unfit(); err != nil {
		r.Unfit = err.Error()
	}
	if data, err := config.ReadFile(d.Source); err == nil {
		r.OnDisk = config.Hash(data)
	}
	return r, nil
}

func (d *daemon) Refresh(ctx context.Context) (control.Report, error) {
	look := d.gate.LookAgain()
	d.reloader.Reload()
	err := wait.PollUntilContextCancel(ctx, 5*time.Millisecond, false, func(context.Context) (bool, error) { return d.gate.Snapshot().Looks >= look, nil })
	if err != nil {
		return control.Report{}, fault.Unknown(err)
	}
	return d.Report(ctx)
}

func (d *daemon) Strands(ctx context.Context) ([]control.Stranded, error) {
	s := d.gate.Snapshot()
	if d.store == nil || s.Source == nil || s.Survey == nil {
		return nil, fault.Unknown(errors.New("the daemon has no etcd to count them in"))
	}
	stored, result, err := survey.Read(ctx, d.Cluster.Etcd, plan.Question{Reader: s.Source}, scan.Options{Depth: scan.Seeds, Known: s.Survey.Known()})
	if err != nil {
		return nil, fault.Unknown(err)
	}
	if doubt := cmp.Or(s.Survey.FailedPremise, s.Survey.MembersUnknown); result.Empty || (doubt != nil && doubt.Reason != status.Verifying) {
		return nil, fault.Unknown(errors.New("nothing shows that this etcd holds the API server's objects"))
	}
	rows := []control.Stranded{}
	for _, u := range stored.Usage {
		if u.Unreadable > 0 {
			rows = append(rows, control.Stranded{Resource: u.Resource, Key: u.Key.String(), Objects: u.Unreadable})
		}
	}
	return rows, nil
}

func (d *daemon) Check(ctx context.Context, source control.Source) (*check.Result, error) {
	s := d.gate.Snapshot()
	if s.At.IsZero() {
		return nil, fault.Unknown(errors.New("the daemon is starting"))
	}
	revoked := func(in plan.Input) *status.Cause { return d.revoked.Hold(ctx, in, nil) }
	return check.AsSource(ctx, source.Name, source.Data, s.Published, d.gate.SurveyFor, revoked), nil
}

func (d *daemon) Approve(ctx context.Context, a control.Approval) (_ control.Approval, err error) {
	defer d.reloader.Reload()
	a.SourceHash, err = d.gate.Requests.Approve(ctx, a.SourceHash, a.Allow)
	if slices.Contains(a.Allow, status.AllowChanges) {
		d.rewriter.doubt() // so that it does not wait out its back-off
	}
	return a, err
}

func (d *daemon) AskRewrite(_ context.Context, sourceHash string) error {
	defer d.reloader.Reload()
	return d.gate.Rewrites.Ask(sourceHash)
}

func (d *daemon) Rescan(context.Context) error {
	d.rescan()
	return nil
}

func (d *daemon) RemoveMember(ctx context.Context, r control.Removal) (control.Removal, error) {
	defer d.reloader.Reload()
	r.LastCopies = d.keysOnlyWith(ctx, r.Name)
	if err := d.gate.RemoveMember(ctx, r.Name, r.Force); err != nil || d.store == nil {
		return r, err
	}
	// Its list of revoked keys stays, as another member may have yet to take that in.
	for _, records := range []string{ledger.HealthRecords, recovery.HeldRecords} {
		if stored, err := d.store.Get(ctx, records+r.Name); err == nil && stored.Revision != 0 {
			_ = d.store.Delete(ctx, stored) // one that is left is passed over
		}
	}
	return r, nil
}

func (d *daemon) Route(ctx context.Context, source []byte) ([]status.Step, error) {
	f, err := config.Parse(source)
	if err != nil {
		return nil, err
	}
	in := d.gate.SurveyFor(ctx, f).Input
	steps, obstacle := plan.Route(in)
	obstacle = cmp.Or(obstacle, d.dir.CheckPublishedMode(in, f))
	if obstacle == nil && in.Offline {
		obstacle = in.FailedPremise // only other flags would get past it
	}
	if obstacle != nil {
		return nil, obstacle
	}
	return steps, nil
}

func (d *daemon) Stale(ctx context.Context) (control.Staleness, error) {
	order := d.gate.Snapshot().Rewrite
	stale := control.Staleness{SourceHash: order.SourceHash, Cause: order.Blocked}
	if d.store == nil || order.Config == nil {
		return stale, nil
	}
	rotations, err := d.store.LoadRotations(ctx)
	if err != nil {
		return stale, err
	}
	if r := rotations.Current; r != nil && !r.WrittenBy(d.gate.Snapshot().Source) {
		stale.Cause = status.Waiting.Because(status.Rewriting, "the rotation that %s started has not reached this machine's source", r.Member).
			WithHint(`deliver that source; if it is lost, run "keyturn rotate --abandon"`)
	}
	if stale.Cause != nil {
		return stale, nil //nolint:nilerr // the cause is the answer
	}
	result, err := rewrite.Run(ctx, rewrite.Options{Etcd: d.Cluster.Etcd, API: d.Cluster.API, Config: order.Config, DryRun: true})
	if err != nil {
		return stale, err
	}
	stale.Leftovers = result.Leftovers
	switch {
	case !result.Settled:
		stale.Cause = status.Waiting.Because(status.KeyInUse, "%s not under the write key", text.Count(result.Stale-result.Leftover, "stored object"))
		if !order.Wanted {
			stale.Cause.Hint = `run "keyturn rewrite"`
		}
	case !order.Drained:
		stale.Cause = status.Converging.Because(status.Draining, "writes under the previous key may still be in flight")
	case rotations.Current != nil:
		stale.Cause = status.Converging.Because(status.Rewriting, "the rotation that %s started is not complete", rotations.Current.Member)
	}
	return stale, nil
}

func (d *daemon) Keys(ctx context.Context) (keys control.Keys, err error) {
	if err := d.rotator.Refresh(ctx); err != nil {
		return keys, err
	}
	keys.Rotations = d.rotator.Rotations()
	published := d.gate.Snapshot().Published
	if published == nil {
		return keys, nil
	}
	in, _ := d.rotator.Input()
	keys.Since, keys.KeyIDs = in.Ages.Oldest(), map[string]string{}
	for _, r := range kmsclient.Probe(ctx, published.KMSEntries()...) { // the last probe may be from before the key was turned
		if r.Err == nil {
			keys.KeyIDs[r.Key.String()] = r.KeyID
		}
	}
	return keys, nil
}

func (d *daemon) BeginRotation(ctx context.Context, b control.Beginning) error {
	if d.store == nil {
		return errors.New("this daemon has no etcd flags, and so no record of rotations")
	}
	return d.changedRotation(d.rotator.Begin(ctx, b.Rotation, b.Revision))
}

func (d *daemon) AbandonRotation(ctx context.Context, only *ledger.Rotation) (*ledger.Rotation, error) {
	was, err := d.rotator.Abandon(ctx, only)
	return was, d.changedRotation(err)
}

// changedRotation wakes the loop after an attempt to change the record, and explains a failure.
func (d *daemon) changedRotation(err error) error {
	d.loops.rotate.Wake()
	switch {
	case err == nil:
		return nil
	case errors.Is(err, ledger.ErrConflict):
		return fault.Errorf("the cluster's record of rotations has just changed, so nothing was done").WithHint(`see "keyturn status", and run this again if need be`)
	}
	return fault.Unknown(err)
}
