package simulation

import (
	"context"
	"encoding/json"
	"slices"
	"strconv"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/kmsplugin/kmsclient"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
)

// contents is what a backup of etcd holds.
type contents struct {
	// ledger is replaced and never changed.
	ledger *ledger.Ledger
	// objects has the key of each object, or none if it does not exist.
	objects [len(resources)][2]keys
	// records are those beside the ledger. The map is replaced and never changed.
	records map[string]ledger.Record
}

type etcd struct {
	contents
	revision, samples int64
	// used is whether an API server has ever run.
	used, out bool
	backup    *contents
	restored  bool
	// late is a swap whose client has given up, and which may yet be applied.
	late *ledger.Ledger
}

// swap is the transaction.
func (w *world) swap(l *ledger.Ledger) bool {
	if l.Revision != w.etcd.ledger.Revision && !w.blindSwap {
		w.saw("conflict")
		return false
	}
	for _, m := range w.machines {
		if first, ok := l.Members[m.name].Published(); ok && m.server.runs == nil && first.Hash != plan.Unencrypted.Hash {
			m.server.promised = true
		}
	}
	w.etcd.revision++
	l.Revision, w.etcd.ledger = w.etcd.revision, l
	return true
}

// copyOf returns a ledger that shares nothing changeable with l.
func (w *world) copyOf(l *ledger.Ledger) *ledger.Ledger {
	if w.rand.IntN(500) == 0 {
		data, err := json.Marshal(l)
		decoded, decodeErr := ledger.Decode(data)
		if err != nil || decodeErr != nil {
			panic("a ledger does not survive JSON: " + string(data))
		}
		decoded.Revision = l.Revision
		return decoded
	}
	c := l.Clone()
	for name, m := range c.Members {
		m.Server, m.WaitingFor = cloneServer(m.Server), slices.Clone(m.WaitingFor)
		m.Samples, m.Trials = slices.Clone(m.Samples), slices.Clone(m.Trials)
		c.Members[name] = m
	}
	return c
}

// cluster is etcd and the KMS plugins as one machine reaches them. It implements gate.Etcd and trials.Plugins.
type cluster struct{ *machine }

func (c cluster) reach(ctx context.Context, call string, out *bool) error {
	c.daemon.pause(call)
	if *out {
		return errFault
	}
	return ctx.Err()
}

func (c cluster) Load(ctx context.Context) (*ledger.Ledger, error) {
	if err := c.reach(ctx, "Load", &c.etcd.out); err != nil {
		return nil, err
	}
	return c.copyOf(c.etcd.ledger), nil
}

func (c cluster) Swap(ctx context.Context, l *ledger.Ledger) error {
	if err := c.reach(ctx, "Swap", &c.etcd.out); err != nil {
		return err
	}
	stored := c.copyOf(l)
	if !c.calm && c.chance(3) {
		c.saw("ambiguous swap")
		if c.chance(50) {
			c.etcd.late = stored
			c.logf("gives up on a swap that is still on its way")
		} else if c.swap(stored) {
			c.logf("does not hear that its swap went through")
		}
		return errFault
	}
	before := c.etcd.ledger.Members[c.name].Serial
	if !c.swap(stored) {
		return ledger.ErrConflict
	}
	l.Revision = stored.Revision
	if m := l.Members[c.name]; c.trace != nil && m.Serial != before {
		c.logf("registers #%d: running %v, draining %v; awaited %v", m.Serial, hashes(m.Running), hashes(m.Draining), l.Awaited)
	}
	return nil
}

func hashes(shapes []config.Shape) (short []string) {
	for _, s := range shapes {
		if len(s.Hash) > 13 {
			s.Hash = s.Hash[7:13]
		}
		short = append(short, s.Hash)
	}
	return short
}

func (c cluster) Others(ctx context.Context) (bool, error) {
	return false, c.reach(ctx, "Others", &c.etcd.out)
}

func (c cluster) Leases(ctx context.Context) ([]ledger.Lease, bool, error) {
	if err := c.reach(ctx, "Leases", &c.etcd.out); err != nil {
		return nil, false, err
	}
	return c.allLeases(), !c.etcd.used, nil
}

func (w *world) allLeases() (leases []ledger.Lease) {
	for _, m := range slices.Concat(w.machines, w.gone) {
		if lease, ok := m.server.lease(); ok {
			leases = append(leases, lease)
		}
	}
	return leases
}

func (c cluster) Scan(ctx context.Context, q plan.Question, _ []config.Shape) (plan.Stored, bool, error) {
	if err := c.reach(ctx, "Scan", &c.etcd.out); err != nil {
		return plan.Stored{}, false, err
	}
	defer c.daemon.pause("the end of Scan")
	stored, err := c.answer(q, c.etcd.contents)
	return stored, !c.etcd.used, err
}

func (c cluster) answer(q plan.Question, from contents) (plan.Stored, error) {
	stored := plan.Stored{Question: q}
	for r, resource := range resources {
		for _, key := range from.objects[r] {
			if key == 0 || !q.Wants(resource) {
				continue
			}
			u := plan.Usage{Resource: resource, Key: key.first().name, Objects: 1}
			if q.Reader != nil && u.Key.Provider.IsKMS() && c.kmsOut {
				return plan.Stored{}, errFault
			}
			if q.Reader != nil && c.behaviourOf(q.Reader).reads[r]&key == 0 {
				u.Unreadable = 1
			}
			stored.Usage = append(stored.Usage, u)
		}
	}
	return stored, nil
}

func (c cluster) Seal(ctx context.Context, e config.Entry) (ledger.Sample, error) {
	c.etcd.samples++
	return ledger.Sample{
		Key: e.Key, Digest: strconv.FormatInt(c.etcd.samples, 10),
		Sealed: kmsclient.Sealed{Ciphertext: []byte(realKeyOf(e, c.site).secret)},
	}, c.reach(ctx, "Seal", &c.kmsOut)
}

func (c cluster) Open(ctx context.Context, e config.Entry, sample ledger.Sample) (bool, error) {
	if err := c.reach(ctx, "Open", &c.kmsOut); err != nil {
		return false, err
	}
	return string(sample.Sealed.Ciphertext) == realKeyOf(e, c.site).secret, nil
}

func (c cluster) HoldsCluster(ctx context.Context) (bool, error) {
	return c.etcd.used, c.reach(ctx, "HoldsCluster", &c.etcd.out)
}
