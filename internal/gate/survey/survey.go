// Package survey finds out what the planner has to know: the members, the API
// servers' Leases and what is stored. It changes nothing. The daemon and every
// command get their plan.Input here, so that they give one answer.
package survey

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// Etcd is what a survey reads. Store is the real one.
type Etcd interface {
	// Leases also reports whether the API server's prefix is empty.
	Leases(context.Context) (leases []ledger.Lease, empty bool, err error)
	// Others reports whether it shows any sign of a cluster under another prefix.
	Others(context.Context) (bool, error)
	// HoldsCluster reports whether it has what only a cluster's main etcd has.
	HoldsCluster(context.Context) (bool, error)
	// Scan answers q from all that was stored when it was called, or fails.
	Scan(ctx context.Context, q plan.Question, known []config.Shape) (stored plan.Stored, empty bool, err error)
}

// Archive has the configs that have been published on a machine.
type Archive interface {
	Get(hash string) (*config.File, bool)
	// Shapes includes those of configs that have been destroyed.
	Shapes() []config.Shape
}

// Machine is what is known on one machine without etcd.
type Machine struct {
	Name string
	// Either of Source and Published may be nil.
	Source, Published *config.File
	Record            statedir.Record
	// Archive is nil if there is no state directory to look in.
	Archive Archive
	// OwnLease returns the name of its API server's Lease.
	OwnLease func([]ledger.Lease) string
	Server   Server
	Setup    Setup
	Drain    time.Duration
	// MayHavePeers is for a machine with no etcd. It means that an API server reads
	// the published file, and that nobody has said that it is the only one.
	MayHavePeers bool
	// Renewals are those of the last survey.
	Renewals Renewals
}

// Survey is the cluster at one moment, as one machine sees it.
type Survey struct {
	plan.Input
	// Ledger is nil if there is no etcd, or it could not be read.
	Ledger *ledger.Ledger
	// Lease is the API server's own, if it was found.
	Lease    *ledger.Lease
	Premises []status.Premise
	// Renewals and Etcd are for the next survey.
	Renewals Renewals
	Etcd     statedir.EtcdVerdict

	etcd Etcd
	// leases is nil if they were not read.
	leases []ledger.Lease
	// newCluster means that an empty prefix is no sign of a wrong flag.
	newCluster bool
}

// Alone is the survey of a machine that has no etcd to ask.
func Alone(ctx context.Context, m Machine) *Survey {
	s := &Survey{Input: m.input(), Etcd: m.Record.Etcd}
	s.verify(ctx, m, time.Time{})
	return s
}

func (m Machine) input() plan.Input {
	in := plan.Input{Source: m.Source, Published: m.Published, Self: plan.Member{Name: m.Name, Server: m.Record.Tracked.Server}, Offline: true}
	if m.Source != nil && m.Source.Hash() == m.Record.Source {
		in.Approved = m.Record.Approved
	}
	if m.Archive == nil {
		return in
	}
	for _, hash := range m.Record.Overwritten {
		if f, ok := m.Archive.Get(hash); ok {
			in.Overwritten = append(in.Overwritten, f)
		}
	}
	if in.Source == nil && len(in.Overwritten) > 0 {
		in.Source = m.Published // to put back the readers that someone took out
	}
	// The archive may be large, and only a change is checked against it.
	if in.Source != nil && (m.Published == nil || in.Source.Hash() != m.Published.Hash() || len(in.Overwritten) > 0) {
		in.Archived = m.Archive.Shapes()
	}
	return in
}

// Take surveys the cluster, from the ledger or the failure to get it.
func Take(ctx context.Context, m Machine, etcd Etcd, l *ledger.Ledger, ledgerErr error, now time.Time) *Survey {
	s := &Survey{Input: m.input(), Renewals: m.Renewals, Etcd: m.Record.Etcd, etcd: etcd}
	s.Offline = false
	if ledgerErr != nil {
		s.MembersUnknown = ledger.CauseOf(ledgerErr)
	} else {
		s.MembersUnknown = s.readMembers(ctx, m, l, now)
	}
	s.verify(ctx, m, now)
	return s
}

// readMembers finds the other members, or says why their records are not to be believed.
func (s *Survey) readMembers(ctx context.Context, m Machine, l *ledger.Ledger, now time.Time) *status.Cause {
	s.Ledger, s.Trials = l, l.Trials()
	for _, name := range l.Names() {
		if peer := l.Members[name]; name != m.Name {
			s.Peers = append(s.Peers, plan.Member{Name: name, Server: peer.Server, SourceHash: peer.SourceHash, Trouble: peer.TroubleAt(now)})
		}
	}
	// Another etcd's ledger looks like a restored one, and only the Leases tell them apart.
	doubt := s.readLeases(ctx, m, now)
	if awaited := l.Awaiting(m.Record.Seen); len(awaited) > 0 {
		cause := status.Waiting.Because(status.LedgerRestored,
			"the ledger has gone backwards, as after a restore of etcd, and %s has not registered since", strings.Join(awaited, ", ")).
			WithHint(`start keyturn there; if that machine is gone for good, run "keyturn member remove" with its name`)
		cause.WaitingFor = awaited
		return cause
	}
	return doubt
}

var errEmpty = fault.Errorf("etcd holds nothing under the API server's prefix, which proves nothing about a cluster that has run").
	WithHint("check --etcd-servers and --etcd-prefix; in a new cluster, start the first API server")

// readLeases finds the API servers that belong to no member, or says why it cannot.
func (s *Survey) readLeases(ctx context.Context, m Machine, now time.Time) *status.Cause {
	leases, empty, err := s.etcd.Leases(ctx)
	if err != nil {
		return ledger.CauseOf(err)
	}
	own := m.OwnLease(leases)
	if i := slices.IndexFunc(leases, func(lease ledger.Lease) bool { return lease.Name == own }); i >= 0 {
		s.Lease = &leases[i]
	}
	s.leases = append([]ledger.Lease{}, leases...)
	s.Renewals.read(own, s.Lease, now)
	s.Strangers = s.Ledger.Strangers(leases, own, now)
	if !empty {
		return nil
	}
	// A record may be left from a reservation that was never published. Were that
	// to count, the members of a new cluster could wait for each other for ever.
	hasConfig := func(peer plan.Member) bool { return len(peer.Running) > 0 }
	if m.Published == nil && m.Server.Down && !slices.ContainsFunc(s.Peers, hasConfig) {
		others, err := s.etcd.Others(ctx)
		if err != nil {
			return ledger.CauseOf(err)
		}
		if others {
			return status.Waiting.Because(status.NoEvidence, "etcd holds nothing under the API server's prefix, and holds data under another, so this may be no new cluster").
				WithHint("check --etcd-prefix; for a new cluster in a shared etcd, copy the source to the published path, and start the API server")
		}
		s.newCluster = true
	}
	if s.newCluster {
		return nil
	}
	return status.Waiting.Because(status.NoEvidence, "%w", errEmpty)
}

// Known returns every config in play, whose key names a scan has to recognise.
func (s *Survey) Known() []config.Shape {
	known := slices.Concat(s.Archived, s.Self.Running, s.Self.Draining)
	for _, m := range s.Peers {
		known = slices.Concat(known, m.Running, m.Draining)
	}
	for _, f := range []*config.File{s.Source, s.Published} {
		if f != nil {
			known = append(known, f.Shape())
		}
	}
	return known
}
