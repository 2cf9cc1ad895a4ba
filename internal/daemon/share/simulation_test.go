package share

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/rotation"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

var seeds = flag.Uint64("seeds", 40, "how many histories to simulate")

const rotateEvery = 3 * time.Hour

// rotation stands in for the cluster's record: one at a time, by compare-and-swap.
type turn struct {
	key                string
	started, completed time.Time
	revision           int64
}

// simulation is one history. Each has only some kinds of event, since a rule such
// as "the chain never forks" can be checked only where nothing has been restored.
type simulation struct {
	*world
	rand    *rand.Rand
	policy  rotation.Policy
	events  []func(*machine)
	serial  int
	written []string
	backups []database
	copies  map[*machine]files
}

type crash struct{}

func sourceWith(key string, serial int) string { return fmt.Sprintf("source with %s %d", key, serial) }

func keyIn(source string) string {
	if words := strings.Fields(source); len(words) > 2 {
		return words[2]
	}
	return "k0"
}

func TestSimulation(t *testing.T) {
	totals := map[string]int{}
	for seed := range *seeds {
		passed := t.Run(fmt.Sprint(seed), func(t *testing.T) {
			s := newSimulation(t, seed)
			for range 150 {
				s.step()
			}
			s.converge()
			for what, n := range s.oracle.counts {
				totals[what] += n
			}
		})
		if !passed {
			return
		}
	}
	t.Log(totals)
}

func newSimulation(t *testing.T, seed uint64) *simulation {
	s := &simulation{rand: rand.New(rand.NewPCG(seed, 0)), copies: map[*machine]files{}}
	first := sourceWith("k0", 0)
	sources := [][]string{{first, first, first}, {first, first, ""}, {first, first, sourceWith("k0", -1)}}[s.rand.IntN(3)]
	s.world, s.written = newWorld(t, sources...), []string{first}
	s.oracle.firstPublished["k0"] = s.now
	s.policy.Every = rotateEvery
	fx.Must(t, s.policy.Window.Set("* */2 * * *"))

	s.events = []func(*machine){s.wait, s.wait}
	for _, event := range []func(*machine){
		s.newEdit, s.typo, s.deliverSlowly, s.staleCopy, s.deleteSource, s.choose, s.stopOrStart, s.outage,
		s.restoreEtcd, s.restoreDisk, s.removeMember, s.downgrade, s.remount, s.tamper,
	} {
		if s.rand.IntN(3) == 0 {
			s.events = append(s.events, event)
		}
	}
	s.between = func(*machine) {
		switch n := s.rand.IntN(100); {
		case n < 2:
			panic(crash{})
		case n < 20:
			s.step()
		}
	}
	return s
}

func (s *simulation) step() {
	m := s.machines[s.rand.IntN(len(s.machines))]
	if s.rand.IntN(4) == 0 {
		s.events[s.rand.IntN(len(s.events))](m)
		return
	}
	s.run(m, func() {
		m.pass()
		s.schedule(m)
	})
}

// run is for what a daemon does, one thing at a time, and may not survive.
func (s *simulation) run(m *machine, work func()) {
	if m.busy {
		return
	}
	m.busy = true
	defer func() {
		m.busy = false
		if r := recover(); r == (crash{}) {
			s.oracle.counts["crashes"]++
			m.start()
		} else if r != nil {
			panic(r)
		}
	}()
	work()
}

func (s *simulation) wait(*machine) {
	s.now = s.now.Add([]time.Duration{time.Second, 40 * time.Second, time.Hour, 2 * time.Hour, 25 * time.Hour}[s.rand.IntN(5)])
}

func (s *simulation) give(m *machine, source string) {
	s.oracle.meddled = true
	if source != "" {
		s.written = append(s.written, source)
	}
	m.edit(source)
}

func (s *simulation) newEdit(m *machine) {
	s.serial++
	s.give(m, sourceWith(keyIn(m.source), s.serial))
}

func (s *simulation) typo(m *machine)          { s.give(m, sourceWith(keyIn(m.source), s.serial)+" typo") }
func (s *simulation) deliverSlowly(m *machine) { s.give(m, s.written[len(s.written)-1]) }
func (s *simulation) staleCopy(m *machine)     { s.give(m, s.written[s.rand.IntN(len(s.written))]) }
func (s *simulation) deleteSource(m *machine)  { s.give(m, "") }
func (s *simulation) outage(*machine)          { s.down = !s.down && s.rand.IntN(2) == 0 }
func (s *simulation) remount(m *machine)       { m.readOnly = !m.readOnly && s.rand.IntN(2) == 0 }

func (s *simulation) choose(m *machine) {
	if m.member != nil {
		s.run(m, func() { _ = m.take([]Side{Local, Cluster}[s.rand.IntN(2)]) }) // there may be no such side
	}
}

func (s *simulation) stopOrStart(m *machine) {
	switch {
	case m.busy:
	case m.member == nil:
		m.start()
	default:
		s.logf("%s stops", m.name)
		m.member = nil
	}
}

func (s *simulation) downgrade(m *machine) {
	if !m.busy {
		m.released = !m.released
		m.start()
	}
}

// removeMember takes out one that is down, or else brings it back.
func (s *simulation) removeMember(m *machine) {
	if s.stopOrStart(m); m.member == nil {
		s.etcd.members = slices.DeleteFunc(s.etcd.members, func(name string) bool { return name == m.name })
	}
}

func (s *simulation) restoreEtcd(*machine) {
	if s.backups = append(s.backups, s.etcd.clone()); s.rand.IntN(2) == 0 {
		s.logf("etcd is restored")
		s.etcd, s.oracle.rewound = s.backups[s.rand.IntN(len(s.backups))].clone(), true
	}
}

// restoreDisk puts back an old disk, or only its state, or replaces the machine.
func (s *simulation) restoreDisk(m *machine) {
	old, ok := s.copies[m]
	if !ok || m.busy {
		s.copies[m] = m.clone()
		return
	}
	delete(s.copies, m)
	switch s.rand.IntN(3) {
	case 0:
		old = files{kept: map[string]string{}}
	case 1:
		old.source, old.published = m.source, m.published
	}
	s.logf("the disk of %s is restored, with %q", m.name, old.source)
	m.files, s.oracle.rewound, s.oracle.past(m).reached = old, true, 0
	m.start()
}

// tamper is a writer of etcd who lacks the secret.
func (s *simulation) tamper(m *machine) {
	s.backups = append(s.backups, s.etcd.clone())
	old := s.backups[s.rand.IntN(len(s.backups))].records
	key := []string{"chain", "member/" + m.name, "envelope/" + m.name}[s.rand.IntN(3)]
	data := old[key].Data
	s.logf("%s is tampered with", key)
	switch s.rand.IntN(3) {
	case 0:
		data = data[:len(data)/2]
	case 1:
		var err error
		key = "chain"
		data, err = sign(Signer{"/registry/", []Secret{testSecret(s.t, "guess")}}, chainKind, "", s.chain().extend(hashOf("planted"), m.name, s.now))
		fx.Must(s.t, err)
	}
	s.oracle.rewound = s.oracle.rewound || key == "chain"
	s.store(key, data)
}

// schedule does what the daemon's loop does, with the real decision.
func (s *simulation) schedule(m *machine) {
	if m.member == nil || m.published == "" || s.down {
		return
	}
	s.finishRotation()
	key, source, last := keyIn(m.published), m.source, s.etcd.rotation
	if _, seen := s.oracle.firstPublished[key]; !seen {
		s.oracle.firstPublished[key] = s.now
	}
	in := rotation.Input{
		Policy: s.policy, Now: s.now, Source: hashOf(source), Ages: m.ages, Readiness: rotation.Readiness{Sharing: true},
		WriteKeys: []config.Key{{Provider: config.AESGCM, Name: key}},
		Last:      rotation.Rotation{Started: last.started, Completed: last.completed, Keys: []config.Key{{Provider: config.AESGCM, Name: last.key}}},
	}
	for _, other := range s.machines {
		if other == m || slices.Contains(s.etcd.members, other.name) {
			member := m.member.View().ForSchedule(other.name)
			member.InSync = other.published == other.source
			in.Members = append(in.Members, member)
		}
	}
	m.ages = rotation.Learn(in)
	if in.Ages = m.ages; !rotation.Decide(in).Start {
		return
	}
	s.oracle.starting(m, in)
	if s.between(m); s.down || s.etcd.rotation.revision != last.revision { // preflight takes its time
		return
	}
	s.serial++
	s.etcd.revision++
	next := fmt.Sprint("k", s.serial)
	s.etcd.rotation = turn{key: next, started: s.now, revision: s.etcd.revision}
	if s.between(m); m.source == source && !m.readOnly && (s.etcd.rotation.key == next || s.oracle.rewound) {
		s.oracle.minting(m, key, next)
		m.edit(sourceWith(next, s.serial))
		s.written = append(s.written, m.source)
	}
}

// finishRotation completes the record, or lets it lapse if its key is nowhere.
func (s *simulation) finishRotation() {
	r := s.etcd.rotation
	if r.started.IsZero() || !r.completed.IsZero() {
		return
	}
	everywhere, anywhere := true, false
	for _, m := range s.machines {
		anywhere = anywhere || keyIn(m.source) == r.key
		everywhere = everywhere && (keyIn(m.published) == r.key || !slices.Contains(s.etcd.members, m.name))
	}
	s.etcd.revision++
	switch r.revision = s.etcd.revision; {
	case everywhere:
		s.logf("the rotation to %s is complete", r.key)
		r.completed, s.oracle.completed[r.key] = s.now, s.now
		s.etcd.rotation = r
	case !anywhere && s.now.Sub(r.started) > 10*time.Minute:
		s.etcd.rotation = turn{revision: r.revision}
	}
}

// converge ends the faults, and follows the hints as an operator would. Then all
// must have one source, and the keys must turn again.
func (s *simulation) converge() {
	s.logf("the faults end")
	s.between, s.down = func(*machine) {}, false
	var highest int64
	for _, m := range s.machines {
		m.readOnly, m.released = false, false
		m.start()
		highest = max(highest, m.member.View().Chain.Newest().Number)
	}
	s.now = s.now.Add(time.Minute)
	s.settle()
	if got := s.chain().Newest().Number; got < highest {
		s.fatalf("etcd is at generation %d, and a disk had %d", got, highest)
	}
	if cp1 := s.machines[0]; cp1.member.View().Asking || len(cp1.member.View().Chain) == 0 {
		if !s.oracle.rewound && !s.oracle.meddled {
			s.fatalf("generation %d is nowhere", s.chain().Newest().Number)
		}
		s.newEdit(cp1)
		fx.Must(s.t, cp1.take(Local))
		s.settle()
	}
	for _, m := range s.machines {
		if standing := m.standing(); standing == Behind {
			s.fatalf("%s stays behind: %s", m.name, m.faults())
		} else if standing != Current {
			s.oracle.counts[string(standing)]++
			fx.Must(s.t, m.take(Cluster))
		}
	}
	s.agreed()

	before := keyIn(s.machines[0].source)
	for hours := 0; keyIn(s.machines[0].source) == before; hours++ {
		if hours > 8 {
			s.fatalf("the schedule has stopped")
		}
		s.now = s.now.Add(time.Hour)
		s.settle()
		for _, m := range s.machines {
			s.schedule(m)
		}
		s.agreed()
	}
}

func (s *simulation) agreed() {
	s.settle()
	for _, m := range s.machines {
		if hashOf(m.source) != s.chain().Newest().Hash || m.published != m.source || m.faults() != "[]" {
			s.fatalf("%s ends %s with %q, and faults %s", m.name, m.standing(), m.source, m.faults())
		}
	}
	for _, key := range slices.Sorted(maps.Keys(s.etcd.records)) {
		if strings.HasPrefix(key, "envelope/") && len(s.etcd.records[key].Data) > 0 {
			s.fatalf("%s is left in etcd", key)
		}
	}
}

// However a playbook's deliveries and the members' passes interleave.
func TestTheSameFileEverywhereIsOneGeneration(t *testing.T) {
	for seed := range *seeds {
		first, second := sourceWith("k0", 0), sourceWith("k0", 1)
		s := &simulation{world: newWorld(t, first, first, first), rand: rand.New(rand.NewPCG(seed, 1))}
		s.settle()
		pending := s.rand.Perm(3)
		step := func() {
			if len(pending) > 0 && s.rand.IntN(3) == 0 {
				s.machines[pending[0]].edit(second)
				pending = pending[1:]
			}
			m := s.machines[s.rand.IntN(3)]
			if s.run(m, m.pass); m.standing().IsConflict() {
				s.fatalf("seed %d: %s is in conflict", seed, m.name)
			}
		}
		s.between = func(*machine) {
			if s.rand.IntN(4) == 0 {
				step()
			}
		}
		for len(pending) > 0 {
			step()
		}
		s.between = func(*machine) {}
		s.agreed()
		fx.Equal(t, "generations", len(s.chain()), 2)
	}
}
