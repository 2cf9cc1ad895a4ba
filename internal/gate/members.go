package gate

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"slices"
	"strings"
	"time"

	"k8s.io/klog/v2"

	"github.com/keyturn-project/keyturn/internal/fault"
	"github.com/keyturn-project/keyturn/internal/ledger"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/status"
)

const (
	// heartbeat is how often a member with no news renews its record. Only
	// messages depend on it, never a step.
	heartbeat    = 20 * time.Second
	silenceLimit = 3 * heartbeat
	swapAttempts = 8
)

// membership is this member's view of the ledger.
type membership struct {
	// ledger is the last one read, and err is set if reading or writing it has failed since.
	ledger *ledger.Ledger
	err    error
	// wrote is whether this process has written its record.
	wrote bool
	// restores counts the times that the ledger has gone backwards.
	restores int64
	// emptyIsNew is whether an empty prefix means a cluster that has never run.
	emptyIsNew bool
	strangers  []string
	leaseFound bool
}

// consult brings this member's record up to date, and adds the others to in.
// The Leases are read only when something may depend on them.
func (g *Gate) consult(ctx context.Context, in *plan.Input, moving bool) {
	for range swapAttempts {
		if g.members.err = g.sync(ctx); !errors.Is(g.members.err, ledger.ErrConflict) {
			break
		}
	}
	if g.members.err != nil {
		in.Frozen = ledgerCause(g.members.err)
		return
	}
	l := g.members.ledger
	for _, name := range l.Names() {
		if m := l.Members[name]; name != g.cfg.Name {
			in.Peers = append(in.Peers, plan.Member{Name: name, Server: m.Server, SourceHash: m.SourceHash, Trouble: g.troubleOf(m)})
		}
	}
	in.Trials = l.Trials()
	if len(l.Awaited) > 0 {
		in.Frozen = status.Waiting.Because(status.LedgerRestored,
			"the ledger has gone backwards, as after a restore of etcd, and %s has not registered since", strings.Join(l.Awaited, ", ")).
			WithHint(`start keyturn there; if that machine is gone for good, run "keyturn member remove" with its name`)
		in.Frozen.WaitingFor = l.Awaited
		return
	}
	if moving || g.rewriteWanted() || !g.members.leaseFound || len(g.members.strangers) > 0 {
		in.Frozen = g.readLeases(ctx)
	}
	in.Strangers = g.members.strangers
}

// sync loads the ledger and rewrites this member's record if that is out of date.
func (g *Gate) sync(ctx context.Context) error {
	l, err := g.cfg.Cluster.Load(ctx)
	if err != nil {
		return err
	}
	g.members.ledger = l
	old, known := l.Members[g.cfg.Name]
	twin := g.members.wrote && old.Run != g.run && old.Serial >= g.record.Seen[g.cfg.Name] && !l.Behind(g.record.Seen) && !slices.Contains(l.Awaited, g.cfg.Name)
	if known && (old.ID != g.cfg.ID || twin && old.Lease != g.lease()) {
		return status.Waiting.Because(status.DuplicateMember, "another daemon is registered as member %q", g.cfg.Name).
			WithHint(`give each machine its own --member-name and a state directory that is no copy; ` +
				`if this machine has lost its state directory, run "keyturn member remove --force" here, with that name`)
	}
	g.refreshCanaries(ctx, l)
	if g.published == nil && len(l.Members) == 0 && len(g.record.Seen) == 0 {
		return nil // the first member registers with its first reservation
	}
	return g.announce(ctx)
}

// announce writes this member's record, unless the loaded ledger has it already.
func (g *Gate) announce(ctx context.Context) error {
	l, m := g.members.ledger, g.member()
	old := l.Members[g.cfg.Name]
	current := old.Equal(m.Server) && m.LastSeen.Sub(old.LastSeen).Abs() < heartbeat
	old.Server, old.Serial, old.LastSeen = m.Server, m.Serial, m.LastSeen
	if current && reflect.DeepEqual(old, m) && !l.Behind(g.record.Seen) && !slices.Contains(l.Awaited, g.cfg.Name) {
		g.record.Seen = l.Seen()
		return nil
	}
	return g.register(ctx, m)
}

// register swaps m into the loaded ledger.
func (g *Gate) register(ctx context.Context, m ledger.Member) error {
	l := g.members.ledger.Clone()
	restored := l.Behind(g.record.Seen)
	l.Register(g.cfg.Name, m, g.record.Seen)
	if err := g.cfg.Cluster.Swap(ctx, l); err != nil {
		return err
	}
	if restored {
		g.members.restores++
		g.evidence = evidence{}
		klog.FromContext(ctx).Error(nil, "The ledger has gone backwards, as after a restore of etcd", "awaiting", l.Awaited)
	}
	g.members.ledger, g.members.wrote, g.record.Seen = l, true, l.Seen()
	return nil
}

// member returns this member's record as it should be.
func (g *Gate) member() ledger.Member {
	s := g.View().Status
	return ledger.Member{
		ID: g.cfg.ID, Run: g.run, Lease: g.lease(),
		Server:   g.tracker.Server,
		Canaries: g.canaries.own, Trials: g.canaries.trials,
		Rewrite:    g.rewriteAsked(),
		SourceHash: g.sourceHash, LiveHash: g.tracker.Hash(),
		Phase: s.Phase, Reason: s.Reason, WaitingFor: s.WaitingFor, Trouble: g.report.trouble,
		LastSeen: g.cfg.Now().UTC().Truncate(time.Second),
	}
}

func (g *Gate) lease() string { return cmp.Or(g.record.Lease, g.cfg.Lease) }

func (g *Gate) troubleOf(m ledger.Member) string {
	if g.cfg.Now().Sub(m.LastSeen) > silenceLimit {
		return "its keyturn has not been seen since " + m.LastSeen.Format(time.RFC3339)
	}
	return m.Trouble
}

// readLeases finds the API servers that belong to no member, or says why it cannot.
func (g *Gate) readLeases(ctx context.Context) *status.Cause {
	leases, empty, err := g.cfg.Cluster.Leases(ctx)
	if err != nil {
		return ledgerCause(err)
	}
	l := g.members.ledger
	if i := slices.IndexFunc(leases, func(lease ledger.Lease) bool { return lease.IDHash() == g.tracker.IDHash() }); i >= 0 {
		g.record.Lease = leases[i].Name
	}
	g.members.leaseFound = slices.ContainsFunc(leases, func(lease ledger.Lease) bool { return lease.Name == g.lease() })
	g.members.strangers = l.Strangers(leases, g.lease(), g.cfg.Now())

	g.members.emptyIsNew = false
	if !empty {
		return nil
	}
	// A record may be left from a reservation that was never published. Were that
	// to count, the members of a new cluster could wait for each other for ever.
	hasConfig := func(name string) bool { return name != g.cfg.Name && len(l.Members[name].Running) > 0 }
	if g.published == nil && g.tracker.Down() && !slices.ContainsFunc(l.Names(), hasConfig) {
		others, err := g.cfg.Cluster.Others(ctx)
		if err != nil {
			return ledgerCause(err)
		}
		if g.members.emptyIsNew = !others; !others {
			return nil
		}
	}
	return status.Waiting.Because(status.NoEvidence, "%s", emptyPrefix).
		WithHint("check --etcd-servers and --etcd-prefix; in a new cluster, start the first API server")
}

const emptyPrefix = "etcd holds nothing under the API server's prefix, which proves nothing about a cluster that has run"

func ledgerCause(err error) *status.Cause {
	if cause, ok := errors.AsType[*status.Cause](err); ok {
		return cause
	}
	if _, ok := errors.AsType[*ledger.FormatError](err); ok {
		return status.Waiting.Because(status.LedgerUnreadable, "%w", err)
	}
	return status.Waiting.Because(status.EtcdUnavailable, "%w", err).WithHint("until it is back, keys can be added but not promoted or retired")
}

// RemoveMember takes a member, or an API server that never had one, out of the ledger.
func (g *Gate) RemoveMember(ctx context.Context, name string, force bool) error {
	if g.cfg.Cluster == nil {
		return errors.New("this daemon has no etcd flags, and so no members")
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	for range swapAttempts {
		l, err := g.cfg.Cluster.Load(ctx)
		if err != nil {
			return ledgerCause(err)
		}
		if m := l.Members[name]; m.Run == g.run {
			return fault.Errorf("%q is this daemon, which would register again", name).WithHint("stop it, and run the command on another member")
		}
		leases, _, err := g.cfg.Cluster.Leases(ctx)
		if err != nil {
			return ledgerCause(err)
		}
		if err := l.Remove(name, leases, g.record.Seen, force, g.cfg.Now()); err != nil {
			return err
		}
		if name == g.cfg.Name {
			// This machine has lost its state, and its API server is running. It
			// must not be out of the ledger for even a moment.
			l.Register(name, g.member(), g.record.Seen)
		}
		if err := g.cfg.Cluster.Swap(ctx, l); err == nil {
			klog.FromContext(ctx).Info("Removed a member", "name", name, "forced", force)
			return nil
		} else if !errors.Is(err, ledger.ErrConflict) {
			return ledgerCause(err)
		}
	}
	return ledgerCause(ledger.ErrConflict)
}
