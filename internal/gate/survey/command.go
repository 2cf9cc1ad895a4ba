package survey

import (
	"cmp"
	"context"
	"slices"
	"time"

	"k8s.io/apiserver/pkg/storage/value"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/gate/confirm"
	"github.com/keyturn-project/keyturn/internal/kube/apiserver"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/store/etcd"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	"github.com/keyturn-project/keyturn/kms"
)

// Request is a survey for a command, which has no memory of its own.
type Request struct {
	// Etcd may be nil. So may API, and Flags, which leaves more to be assumed.
	Etcd  *etcd.Client
	API   *apiserver.Client
	Flags *Flags
	// Source is not nil. Published may be.
	Source, Published *config.File
	// StateDir may be empty. It counts only if its archive has Published, or if
	// that is nil: otherwise it is another cluster's.
	StateDir string
	// Member names this machine. If it is empty, that is the state directory's
	// member, or the one named Hostname, or else the only one.
	Member, Hostname string
}

// Take surveys the cluster as the daemon on this machine would.
func (r Request) Take(ctx context.Context) *Survey {
	m := Machine{Name: cmp.Or(r.Member, r.Hostname), Source: r.Source, Published: r.Published}
	var id string
	if archive := statedir.OpenArchive(r.StateDir); r.StateDir != "" && (r.Published == nil || has(archive, r.Published)) {
		m.Archive = archive
		id, m.Record, _ = statedir.Peek(r.StateDir) // the archive is of use without it
	}
	if r.Flags != nil {
		m.Setup = r.Flags.Setup()
	} else if r.Etcd != nil {
		m.Setup.Etcd = serversOf(r.Etcd)
	}
	if r.Etcd == nil {
		m.Record.Seen = nil // a command with no etcd flags shows no fault of the daemon's
		return Alone(ctx, m)
	}
	if m.Record.Etcd.Proved {
		m.Record.Etcd = statedir.EtcdVerdict{} // a command may know that etcd by another address
	}
	m.Server.Elsewhere = (&confirm.Tracker{Record: m.Record.Tracked}).Elsewhere()
	if r.API != nil {
		o, err := r.API.Observe(ctx)
		m.Server.Observation, m.Server.Answers = o, err == nil
		m.Server.AskedAt = time.Now()
		if r.Flags == nil {
			m.Server.EtcdOverrides = 0 // there is nothing to compare them with
		}
	}
	store, err := ledger.NewStore(r.Etcd)
	var l *ledger.Ledger
	if err == nil {
		l, err = store.Load(ctx)
	}
	if err != nil {
		return Take(ctx, m, nil, nil, err, time.Now())
	}

	for name, member := range l.Members {
		if r.Member == "" && (len(l.Members) == 1 || (id != "" && member.ID == id)) {
			m.Name = name
		}
	}
	m.Record.Tracked.Server = l.Members[m.Name].Server
	m.OwnLease = func(leases []ledger.Lease) string { return r.ownLease(l, m.Name, leases) }
	var keys value.ResourceTransformers
	if f := cmp.Or(r.Published, r.Source); f.Shape().Encrypts(ledger.LeaseResource) {
		if set, err := kms.Load(ctx, (*kms.Config)(f)); err == nil { // or else the Leases count as alive
			defer set.Close()
			keys = set
		}
	}
	etcd := Store{store, r.Etcd, func() value.ResourceTransformers { return keys }}
	if m.Server.Answers && !m.Server.NoLease {
		m.Renewals = awaitRenewal(ctx, etcd, m.Server)
		m.Server.AskedAt = time.Now()
	}
	s := Take(ctx, m, etcd, l, nil, time.Now())
	s.Archived = slices.Concat(s.Archived, s.Self.Running, s.Self.Draining)
	return s
}

func has(archive Archive, f *config.File) bool {
	_, ok := archive.Get(f.Hash())
	return ok
}

// ownLease returns the Lease of this machine's API server. With no members that
// is the only one in use, wherever the command runs.
func (r Request) ownLease(l *ledger.Ledger, name string, leases []ledger.Lease) string {
	if m, ok := l.Members[name]; ok {
		return m.Lease
	}
	if now := time.Now(); len(l.Members) == 0 && len(l.Strangers(leases, "", now)) == 1 {
		for _, lease := range leases {
			if len(l.Strangers(leases, lease.Name, now)) == 0 {
				return lease.Name
			}
		}
	}
	return ledger.LeaseName(r.Hostname)
}
