package share

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/rotation/revoke"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

// forward is a history of sharing in which each gate has the real list of revoked
// and replaced keys, and editors save sources that are out of date.
type forward struct {
	*simulation
	lists    map[*machine]*revoke.List
	approved map[*machine]string // a source
	configs  map[string]*config.File
	// The oracle's own account. A key that has written is replaced once every
	// machine has been seen at rest with another.
	wrote, replaced, revoked map[string]bool
}

func TestStaleSavesBringNoKeyBack(t *testing.T) {
	totals := map[string]int{}
	for seed := range *seeds {
		f := newForward(t, seed)
		events := []func(*machine){f.rotate, f.rotate, f.revoke, f.staleSave, f.staleSave, f.staleSave, f.approve, f.choose, f.takeCluster, f.replaceMachine, f.loseLists}
		for range 200 {
			f.now = f.now.Add(time.Second)
			m := f.machines[f.rand.IntN(len(f.machines))]
			if f.rand.IntN(7) == 0 {
				events[f.rand.IntN(len(events))](m)
			} else {
				f.pass(m)
			}
		}
		for what, n := range f.oracle.counts {
			totals[what] += n
		}
	}
	t.Log(totals)
	for _, what := range []string{"held", "refused", "went back freely", "came back approved", "stale during a change", "stale after a change"} {
		if totals[what] == 0 {
			t.Errorf("no history had: %s", what)
		}
	}
}

func newForward(t *testing.T, seed uint64) *forward {
	first := sourceWith("k0", 0)
	f := &forward{
		simulation: &simulation{world: newWorld(t, first, first, first), rand: rand.New(rand.NewPCG(seed, 2)), written: []string{first}},
		lists:      map[*machine]*revoke.List{}, approved: map[*machine]string{}, configs: map[string]*config.File{},
		wrote: map[string]bool{}, replaced: map[string]bool{}, revoked: map[string]bool{},
	}
	f.logf("seed %d", seed)
	for _, m := range f.machines {
		f.newStateDir(m)
	}
	f.settle()
	return f
}

// config stands for a source, and writes with its key.
func (f *forward) config(source string) *config.File {
	if f.configs[source] == nil {
		file, err := config.Parse([]byte("# " + source + "\n" + fx.File(fx.Static("aescbc", keyIn(source)))))
		fx.Must(f.t, err)
		f.configs[source] = file
	}
	return f.configs[source]
}

func (f *forward) newStateDir(m *machine) {
	list, err := revoke.Open(revoke.Config{StateDir: f.t.TempDir(), Member: m.name, Store: listStore{f.world}})
	fx.Must(f.t, err)
	f.lists[m] = list
	f.archive(m)
}

func (f *forward) archive(m *machine) {
	archive, file := statedir.OpenArchive(f.lists[m].StateDir), f.config(m.published)
	fx.Must(f.t, archive.Put(file.Bytes()))
	fx.Must(f.t, archive.Log(statedir.Event{Time: f.now, Kind: statedir.Published, Hash: file.Hash()}))
	f.wrote[keyIn(m.published)] = true
}

func (f *forward) input(m *machine) plan.Input {
	in := plan.Input{Source: f.config(m.source), Published: f.config(m.published)}
	if f.approved[m] == m.source {
		in.Approved = []status.Allowance{status.AllowOldKey}
	}
	for _, peer := range f.machines {
		in.Peers = append(in.Peers, plan.Member{Name: peer.name, Server: plan.Server{Running: []config.Shape{f.config(peer.published).Shape()}}})
	}
	return in
}

// pass is machine.pass with the list's hold, and the checks of what it lets through.
func (f *forward) pass(m *machine) {
	fx.Must(f.t, f.lists[m].Sync(f.ctx))
	hold, gate := f.lists[m].Hold(f.ctx, f.input(m), nil), Gate{}
	switch {
	case hold == nil:
		gate.Accepted = hashOf(m.source)
	case hold.Reason == status.ApprovalNeeded:
		f.oracle.counts["held"]++
	case hold.Phase == status.Refused:
		f.oracle.counts["refused"]++
	}
	source, generations := m.source, len(f.chain())
	m.member.Pass(f.ctx, gate)
	if len(f.chain()) > generations {
		f.check(m, "shared", source)
	}
	switch {
	case m.source != source || hold != nil || m.member.View().Hold(hashOf(source)) != nil:
	case source != m.published:
		f.check(m, "published", source)
		step := &plan.Step{File: f.config(source), Changes: plan.Changes{Promoted: []string{keyIn(source)}}}
		fx.Equal(f.t, "hold on the step", f.lists[m].Hold(f.ctx, f.input(m), step), nil)
		f.logf("%s publishes %q", m.name, source)
		m.published = source
		f.archive(m)
	default:
		f.rest(m)
	}
}

func (f *forward) check(m *machine, did, source string) {
	switch key := keyIn(source); {
	case f.revoked[key]:
		f.fatalf("%s %s %q, whose key is revoked", m.name, did, source)
	case key == keyIn(m.published) || !f.wrote[key]:
	case f.replaced[key] && f.approved[m] != source:
		f.fatalf("%s %s %q unapproved, and its key was replaced", m.name, did, source)
	case f.replaced[key]:
		f.oracle.counts["came back approved"]++
	case !slices.ContainsFunc(f.machines, func(peer *machine) bool { return keyIn(peer.published) == key }):
		f.oracle.counts["went back freely"]++
	}
}

func (f *forward) writeAlike() bool {
	return !slices.ContainsFunc(f.machines, func(m *machine) bool { return keyIn(m.published) != keyIn(f.machines[0].published) })
}

// rest ends a change, sometimes. Until then a rewrite is under way.
func (f *forward) rest(m *machine) {
	if f.rand.IntN(4) > 0 {
		return
	}
	if !f.writeAlike() {
		fx.Must(f.t, f.lists[m].NoteFinished(f.ctx, f.input(m)))
		return
	}
	for _, each := range f.machines {
		fx.Must(f.t, f.lists[each].NoteFinished(f.ctx, f.input(each)))
	}
	for key := range f.wrote {
		f.replaced[key] = key != keyIn(m.published)
	}
	clear(f.approved)
}

func (f *forward) rotate(m *machine) {
	f.serial++
	f.give(m, sourceWith(fmt.Sprint("k", f.serial), f.serial))
}

func (f *forward) revoke(m *machine) {
	f.rotate(m)
	revoked, err := f.lists[m].Revoke(f.ctx, statedir.OpenArchive(f.lists[m].StateDir).Shapes(), f.config(m.source).Shape(), f.now)
	fx.Must(f.t, err)
	f.logf("%s revokes %s", m.name, revoked)
	for _, key := range revoked {
		f.revoked[strings.TrimPrefix(key, "aescbc/")] = true
	}
}

// staleSave is an editor's: a recent source with a change that makes it no earlier generation.
func (f *forward) staleSave(m *machine) {
	when := "stale during a change"
	if f.writeAlike() && m.source == m.published {
		when = "stale after a change"
	}
	f.oracle.counts[when]++
	f.serial++
	recent := f.written[max(0, len(f.written)-5):]
	f.give(m, sourceWith(keyIn(recent[f.rand.IntN(len(recent))]), f.serial))
}

func (f *forward) approve(m *machine) { f.approved[m] = m.source }

func (f *forward) takeCluster(m *machine) { fx.Must(f.t, m.take(Cluster)) }

// replaceMachine leaves a member with no history of its own, once the others have all that it knew.
func (f *forward) replaceMachine(m *machine) {
	if len(f.wrote)-1 > f.count(f.replaced) {
		return // a key has written in a change that is unfinished, maybe only here
	}
	f.syncAll()
	f.logf("%s gets a new state directory", m.name)
	f.newStateDir(m)
}

func (f *forward) count(set map[string]bool) (n int) {
	for _, in := range set {
		if in {
			n++
		}
	}
	return n
}

// loseLists is a restore of etcd from before the lists, after which each daemon's watch fires.
func (f *forward) loseLists(*machine) {
	maps.DeleteFunc(f.etcd.records, func(name string, _ Stored) bool { return strings.HasPrefix(name, revoke.Records) })
	f.syncAll()
}

func (f *forward) syncAll() {
	for _, m := range slices.Concat(f.machines, f.machines) {
		fx.Must(f.t, f.lists[m].Sync(f.ctx))
	}
}

// listStore keeps the lists in the world's etcd.
type listStore struct{ *world }

func (s listStore) List(_ context.Context, prefix string) (records []ledger.Record, err error) {
	for _, name := range slices.Sorted(maps.Keys(s.etcd.records)) {
		if stored := s.etcd.records[name]; strings.HasPrefix(name, prefix) {
			records = append(records, ledger.Record{Name: name, Data: stored.Data, Revision: stored.Revision})
		}
	}
	return records, nil
}

func (s listStore) Get(_ context.Context, name string) (ledger.Record, error) {
	return ledger.Record{Name: name, Data: s.etcd.records[name].Data, Revision: s.etcd.records[name].Revision}, nil
}

func (s listStore) Put(_ context.Context, name string, data []byte, revision int64) (int64, error) {
	if s.etcd.records[name].Revision != revision {
		return 0, ledger.ErrConflict
	}
	s.store(name, data)
	return s.etcd.revision, nil
}
