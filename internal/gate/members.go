package gate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"github.com/keyturn-project/keyturn/internal/gate/survey"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// swapAttempts bounds how often a change of the ledger is made again because another came first.
const swapAttempts = 8

func retryOnConflict(change func() error) (err error) {
	for range swapAttempts {
		err = change()
		if !errors.Is(err, ledger.ErrConflict) {
			break
		}
	}
	return err
}

// sync loads the ledger and rewrites this member's record if that is out of date.
func (g *Gate) sync(ctx context.Context) error {
	l, err := g.cfg.Etcd.Load(ctx)
	if err != nil {
		return err
	}
	g.Ledger = l
	old, known := l.Members[g.cfg.Name]
	// A daemon on a copy of this state directory shows by replacing this process's record.
	replaced := g.registered && old.Run != g.run && old.Serial >= g.record.Seen[g.cfg.Name] && !g.awaited()
	if known && (old.ID != g.cfg.ID || (replaced && old.Lease != g.lease())) {
		return status.Waiting.Because(status.DuplicateMember, "another daemon is registered as member %q", g.cfg.Name).
			WithHint(`give each machine its own --member-name and a state directory that is no copy; ` +
				`if this machine has lost its state directory, run "keyturn member remove --force" here, with that name`)
	}
	g.checkPast(ctx, l)
	if g.Trials.Refresh(ctx, l, g.kmsEntries(g.cfg.Disk)) {
		g.scans = survey.Scans{}
	}
	if g.Published == nil && len(l.Members) == 0 && len(g.record.Seen) == 0 {
		return nil // the first member registers with its first reservation
	}
	return g.announce(ctx)
}

// awaited reports whether the ledger has gone backwards since this member registered.
func (g *Gate) awaited() bool {
	return g.Ledger.Behind(g.record.Seen) || slices.Contains(g.Ledger.Awaited, g.cfg.Name)
}

// announce writes this member's record, unless the loaded ledger has it already.
func (g *Gate) announce(ctx context.Context) error {
	l, m := g.Ledger, g.member()
	old := l.Members[g.cfg.Name]
	current := old.Equal(m.Server) && m.LastSeen.Sub(old.LastSeen).Abs() < ledger.Heartbeat
	// What is left to compare is the rest of the record.
	old.Server = m.Server
	old.Serial, old.LastSeen = m.Serial, m.LastSeen
	if current && reflect.DeepEqual(old, m) && !g.awaited() {
		g.record.Seen = l.Seen()
		return nil
	}
	return g.register(ctx, m)
}

// register swaps m into the loaded ledger.
func (g *Gate) register(ctx context.Context, m ledger.Member) error {
	l := g.Ledger.Clone()
	restored := l.Behind(g.record.Seen)
	l.Register(g.cfg.Name, m, g.record.Seen)
	if err := g.cfg.Etcd.Swap(ctx, l); err != nil {
		return err
	}
	if restored {
		g.Restores++
		g.scans = survey.Scans{}
		klog.FromContext(ctx).Error(nil, "The ledger has gone backwards, as after a restore of etcd", "awaiting", l.Awaited)
	}
	g.Ledger, g.record.Seen = l, l.Seen()
	g.registered = true
	return nil
}

// member returns this member's record as it should be.
func (g *Gate) member() ledger.Member {
	return ledger.Member{
		ID: g.cfg.ID, Run: g.run, Lease: g.lease(), Server: g.Tracker.Server,
		Samples: g.Trials.Samples, Trials: g.Trials.Results,
		Rewrite:    g.Source != nil && g.Rewrites.AskedFor() == g.SourceHash,
		SourceHash: g.SourceHash, LiveHash: g.Tracker.Hash(), Summary: g.summary,
		LastSeen: g.cfg.Now().UTC().Truncate(time.Second),
	}
}

func (g *Gate) lease() string { return cmp.Or(g.record.Lease, g.cfg.Lease) }

// RemoveMember takes a member, or an API server that never had one, out of the ledger.
func (g *Gate) RemoveMember(ctx context.Context, name string, force bool) error {
	if g.cfg.Etcd == nil {
		return g.forget(name, force)
	}
	err := retryOnConflict(func() error { return g.remove(ctx, name, force) })
	if err == nil {
		klog.FromContext(ctx).Info("Removed a member", "name", name, "forced", force)
	}
	return err
}

// forget is all that removing a member can be with no ledger.
func (g *Gate) forget(name string, force bool) error {
	if _, known := g.Snapshot().machine.Record.Seen[name]; !known || name == g.cfg.Name {
		return fmt.Errorf("this daemon has no etcd flags, and so no members, and its state records no peer named %q", name)
	}
	if !force {
		return fault.Errorf("with no etcd flags, nothing shows that the API server of %q has stopped", name).
			WithHint("use --force if you know that it will not run again")
	}
	g.Requests.amend(func(r *requests) { r.forgotten = append(slices.Clip(r.forgotten), name) })
	return g.Requests.Save()
}

func (g *Gate) remove(ctx context.Context, name string, force bool) error {
	l, err := g.cfg.Etcd.Load(ctx)
	if err != nil {
		return fault.Unknown(err)
	}
	if l.Members[name].Run == g.run {
		return fault.Errorf("%q is this daemon, which would register again", name).WithHint("stop it, and run the command on another member")
	}
	leases, _, err := g.cfg.Etcd.Leases(ctx)
	if err != nil {
		return fault.Unknown(err)
	}
	s := g.Snapshot()
	if s.At.IsZero() {
		return fault.Unknown(errors.New("the daemon is starting"))
	}
	if err := l.Remove(name, leases, s.machine.Record.Seen, force, g.cfg.Now()); err != nil {
		return err
	}
	if name == g.cfg.Name {
		// This machine has lost its state, and its API server is running. It
		// must not be out of the ledger for even a moment.
		l.Register(name, s.Own, s.machine.Record.Seen)
	}
	if err := g.cfg.Etcd.Swap(ctx, l); err != nil {
		return fault.Unknown(err)
	}
	return nil
}
