package simulation

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"

	"filippo.io/age"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/daemon/assess"
	"github.com/keyturn-project/keyturn/internal/recovery"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	"github.com/keyturn-project/keyturn/internal/store/scan"
)

// placed is a set of keys for each of two etcds: the main one in the low half, and
// in the high half the one that an override gives to Deployments.
type placed uint64

const overridden = "deployments.apps"

func inBoth(k keys) placed { return placed(k) | placed(k)<<32 }

func (p placed) String() string {
	if keys(p) == 0 {
		return keys(p>>32).String() + " in the etcd for " + overridden
	}
	return keys(p).String()
}

// sealing is what the oracle knows of the recovery key.
//
// A key that a member of this release promotes must open from every snapshot that has
// an object under it. Any other is exempt until it is first sealed: one in a first file,
// one that someone else published, and one whose record a restore or damage took away.
type sealing struct {
	seals    bool
	exempted placed
	// openable are the keys in the records, unless those have changed since.
	openable placed
	changed  bool
}

// The classic kind of key is the quickest, and the records are real.
var recoveryKey = sync.OnceValues(func() (recovery.Choice, []age.Identity) {
	private, err := age.GenerateX25519Identity() //nolint:staticcheck // see above
	if err != nil {
		panic(err)
	}
	recipients, err := recovery.ParseRecipients(private.Recipient().String())
	if err != nil {
		panic(err)
	}
	return recovery.Choice{Recipients: recipients}, []age.Identity{private}
})

func (s *sealing) exempt(b *behaviour) {
	for _, key := range b.writes {
		s.exempted |= inBoth(key)
	}
}

// setRecords changes what etcd holds beside the ledger.
func (w *world) setRecords(records map[string]ledger.Record) {
	w.etcd.records, w.changed = records, true
}

func (w *world) restoreRecords() {
	if w.seals {
		w.exempted |= w.opened()
		w.setRecords(w.etcd.backup.records)
		w.exempted |= w.storedIn(*w.etcd.backup) &^ w.opened()
	}
}

func (m *machine) damageRecord() {
	if names := slices.Sorted(maps.Keys(m.etcd.records)); len(names) > 0 {
		before, records, name := m.opened(), maps.Clone(m.etcd.records), pick(m.world, names)
		records[name] = ledger.Record{Name: records[name].Name, Data: records[name].Data[1:], Revision: records[name].Revision}
		m.setRecords(records)
		m.exempted |= before &^ m.opened()
		m.saw("a sealed record is damaged")
	}
}

// opened returns the keys that the private key gets out of etcd.
func (w *world) opened() placed {
	if !w.changed {
		return w.openable
	}
	_, private := recoveryKey()
	w.openable, w.changed = 0, false
	for name, r := range w.etcd.records {
		var opened recovery.Opened
		opened.Add(r.Data, private)
		for _, key := range opened.Keys {
			bit := slices.Index(realKeys, realKeyOf(key.Entry, 0))
			if strings.HasPrefix(name, overridden) {
				bit += 32
			}
			w.openable |= 1 << bit
		}
	}
	return w.openable
}

// storedIn returns the static keys that a snapshot has objects under.
func (w *world) storedIn(snapshot contents) (stored placed) {
	for r, objects := range snapshot.objects {
		shift := 0
		if resources[r] == overridden {
			shift = 32
		}
		for _, key := range objects {
			if key != 0 && key.first().name.Provider.IsStatic() {
				stored |= placed(key) << shift
			}
		}
	}
	return stored
}

// checkSnapshot takes one now, and opens it.
func (w *world) checkSnapshot() {
	if !w.seals {
		return
	}
	stored, opened := w.storedIn(w.etcd.contents), w.opened()
	if stored&opened&^w.exempted != 0 {
		w.saw("a snapshot under a promoted key")
	}
	if stored&opened&w.exempted != 0 {
		w.saw("a key that is sealed late")
	}
	w.exempted &^= opened
	if lost := stored &^ opened &^ w.exempted; lost != 0 {
		w.fail(errUnsafe, "a snapshot has objects under %v, which the recovery key does not open", lost)
	}
}

// checkAllIsSealed allows no exemption in a cluster at rest that has a member with a recovery key.
func (w *world) checkAllIsSealed() {
	for _, m := range w.machines {
		if w.err == nil && m.daemon != nil && m.daemon.sealsKeys() {
			m.run(true)
			if lost := w.storedIn(w.etcd.contents) &^ w.opened(); lost != 0 {
				w.fail(errUnsafe, "at rest, %v is still not sealed", lost)
			}
		}
	}
}

func (d *daemon) sealsKeys() bool { return d.seals && !d.released && !d.noFlags }

func (d *daemon) sealer() recovery.Sealer {
	choice, _ := recoveryKey()
	return recovery.Sealer{Recipients: choice.Recipients, Etcds: []ledger.Place{
		{DeleteKV: records{d.machine, ""}}, {DeleteKV: records{d.machine, overridden}, Resources: []string{overridden}},
	}}
}

// sealArchive is one round of the daemon's loop. If the member then shows Recoverable,
// and nothing has happened to etcd meanwhile, a snapshot must open as far as this member can read it.
func (d *daemon) sealArchive() {
	s := d.gate.Snapshot()
	if s.Published == nil {
		return
	}
	hurry := d.hurry
	d.hurry = true
	d.sealed = &recovery.State{Published: s.Published.Hash(), Restores: s.Restores}
	d.sealed.SealAll(silent, d.sealer(), recovery.KeysOf(append([]*config.File{s.Published}, d.disk.archive...)...))
	d.hurry = hurry

	choice, _ := recoveryKey()
	// The scan finds nothing wrong, so the condition has only the seals to go by.
	audit := &assess.Audit{Result: &scan.Result{}, Hash: s.Published.Hash(), Restores: s.Restores}
	for _, c := range assess.Status(assess.Snapshot{Snapshot: s, Audit: audit, Recovery: choice, Sealed: d.sealed}).Conditions {
		lost := d.storedIn(d.etcd.contents) &^ d.opened()
		if c.Type == status.Recoverable && c.Status == status.True && lost != 0 && !d.excused && d.otherEtcd == nil {
			d.fail(errUnsafe, "%s shows Recoverable, and %v is not sealed", d.name, lost)
		}
	}
}

// records is etcd's records as one machine reaches them. One that reads another etcd finds none, and keeps none.
type records struct {
	*machine
	// place starts the names of the records in the overriding etcd.
	place string
}

func (r records) List(ctx context.Context, dir string) (found []ledger.Record, err error) {
	if err := (cluster{r.machine}).reach(ctx, "List", &r.etcd.out); err != nil || r.otherEtcd != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(r.etcd.records)) {
		if strings.HasPrefix(name, r.place+dir) {
			found = append(found, r.etcd.records[name])
		}
	}
	return found, nil
}

func (r records) Put(ctx context.Context, name string, data []byte, revision int64) (int64, error) {
	if err := (cluster{r.machine}).reach(ctx, "Put a record", &r.etcd.out); err != nil || r.otherEtcd != nil {
		return 0, err
	}
	if r.etcd.records[r.place+name].Revision != revision {
		return 0, ledger.ErrConflict
	}
	if !r.calm && r.chance(20) {
		return 0, errFault
	}
	r.etcd.revision++
	all := maps.Collect(maps.All(r.etcd.records))
	all[r.place+name] = ledger.Record{Name: name, Data: data, Revision: r.etcd.revision}
	r.setRecords(all)
	r.logf("seals a key")
	return r.etcd.revision, nil
}

func (r records) Get(context.Context, string) (ledger.Record, error) { panic("sealing only lists") }

func (r records) Delete(context.Context, ledger.Record) error { panic("no daemon deletes a record") }
