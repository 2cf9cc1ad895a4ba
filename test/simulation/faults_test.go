package simulation

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/status"
)

const garbage = "{ not a config"

var errBrokenSource = errors.New("the source is broken")

// faults each happen to one machine, or to the cluster. A schedule has only
// some of them, so that each is frequent where it occurs at all.
var faults = []func(*machine){
	(*machine).crashInStep, (*machine).crashInStep, (*machine).restartServer, (*machine).restartServer,
	(*machine).join, (*machine).destroy, (*machine).restoreEtcd, (*machine).restoreEtcd, (*machine).loseState, (*machine).tamper,
	func(m *machine) { m.deliver(nil) },
	func(m *machine) { m.deliver(pick(m.world, m.operator.edits)) },
	func(m *machine) { m.toggle(&m.server.rejects, "rejecting files") },
	func(m *machine) { m.toggle(&m.server.muted, "server not answering") },
	func(m *machine) { m.toggle(&m.kmsOut, "KMS out") },
	func(m *machine) { m.toggle(&m.disk.failing, "disk failing") },
	func(m *machine) { m.toggle(&m.etcd.out, "etcd out") },
	(*machine).stepClock,
	(*machine).readOtherEtcd, (*machine).readOtherFile, (*machine).loseFlags, (*machine).restoreState,
}

func (m *machine) toggle(fault *bool, name string) {
	*fault = !*fault
	m.logf("%s: %t", name, *fault)
}

// crashInStep kills a daemon, for choice one that is in the middle of something.
func (m *machine) crashInStep() {
	if i := slices.IndexFunc(m.machines, func(m *machine) bool { return m.daemon.busy() }); i >= 0 {
		m = m.machines[i]
	}
	if m.disk.record.Pending != nil {
		m.saw("crash in a publish")
	}
	m.crash()
}

// ambush lets all go well until a daemon is at a chosen point of a step, and
// then turns on it. Chance alone seldom gets there.
func (m *machine) ambush(faults []func(*machine)) {
	m.run(true)
	d := m.daemon
	d.trap = pick(m.world, []string{"Swap", "Swap", "Swap", "the health check", "the end of Scan", "Publish", "the end of Publish", "Save"})
	for range 3 {
		if m.round(m.operator.latest()); d.busy() {
			break
		}
		m.advance(drain + time.Second)
	}
	if d.trap = ""; !d.busy() {
		return
	}
	switch n := m.rand.IntN(10); {
	case n < 6 && len(m.operator.edits) > 1:
		m.saw("peers overtake a step")
		m.round(m.operator.edits[len(m.operator.edits)-2])
		m.run(true)
		m.advance(drain)
	case n < 8 || len(faults) == 0:
		m.crashInStep()
	default:
		pick(m.world, faults)(m)
	}
}

// round gives a source, and a pass, to each daemon that is running and not held up.
func (w *world) round(source *config.File) {
	for _, m := range w.machines {
		if m.daemon != nil && !m.daemon.busy() {
			m.deliver(source)
			m.attend()
			m.run(true)
		}
	}
}

func (m *machine) restartServer() {
	if m.server.stop(); m.chance(60) {
		m.advance(3 * time.Second)
		m.server.start()
	}
}

// stepClock is a correction of the host's clock, which moves a process's reported start.
func (m *machine) stepClock() {
	m.server.started = m.server.started.Add(-time.Hour)
	m.logf("API server's start time moves")
}

func (m *machine) join() {
	if len(m.machines) < 5 {
		m.addMachine()
	}
}

// destroy takes a machine away for good, if another has the keys.
func (m *machine) destroy() {
	if m.excused || !slices.ContainsFunc(m.machines, func(other *machine) bool { return other != m && other.disk.valid != nil }) {
		return
	}
	m.crash()
	m.server.stop()
	m.logf("is destroyed")
	m.machines = slices.DeleteFunc(m.machines, func(other *machine) bool { return other == m })
	m.gone, m.goneAt = append(m.gone, m), m.now
}

func (w *world) excuse(why string) {
	w.excused = true
	w.saw(why)
	w.logf("OUTSIDE THE INVARIANT: %s", why)
}

// restoreEtcd takes a backup the first time, and restores it the second.
func (m *machine) restoreEtcd() {
	e := &m.etcd
	if e.backup == nil {
		e.backup = new(e.contents)
		m.world.logf("etcd is backed up")
		return
	}
	noticed := !slices.ContainsFunc(m.machines, func(m *machine) bool {
		seen := m.disk.record.Seen
		return !e.backup.ledger.Behind(seen) || slices.ContainsFunc(e.ledger.Names(), func(name string) bool { return seen[name] == 0 })
	})
	if e.restored || !noticed && m.chance(95) || m.chance(50) {
		return
	}
	if !noticed {
		m.excuse("unnoticed restore")
	}
	e.ledger, e.restored, e.late = e.backup.ledger, true, nil
	m.restoreRecords()
	m.world.logf("the ledger is restored")
	if m.chance(50) {
		return
	}
	for r := range resources {
		if (e.backup.objects[r][0]|e.backup.objects[r][1])&^m.inUse(r) != 0 {
			m.excuse("restore of objects under an old key")
		}
	}
	e.objects = e.backup.objects
	m.world.logf("the objects are restored")
}

// loseState loses the record, or the whole state directory.
func (m *machine) loseState() {
	if m.disk.valid == nil || m.excused || m.etcd.restored || m.otherEtcd != nil || m.noFlags {
		return
	}
	m.crash()
	m.saw("lost state")
	if m.chance(30) {
		m.disk.id, m.disk.archive, m.disk.logged = m.disk.id+"'", nil, ""
	}
	m.disk.record = statedir.Record{Published: m.disk.logged}
	m.logf("loses its state; its ID is %s", m.disk.id)
}

// tamper is someone else at the published file.
func (m *machine) tamper() {
	d := &m.disk
	if d.valid == nil || d.record.Published == "" || d.find(d.valid.file.Hash()) == nil || m.daemon.busy() {
		return
	}
	m.saw("tampering")
	switch n := m.rand.IntN(10); {
	case n < 3:
		d.content, d.valid = statedir.Content{}, nil
		m.logf("has its published file deleted")
	case n < 5:
		d.written++
		d.content, d.valid = statedir.Content{Data: []byte(garbage), Stamp: fmt.Sprint(d.written), Changed: m.now}, nil
		m.logf("has its published file damaged")
	case n < 9:
		f, _ := config.Parse(fmt.Appendf(nil, "# edit %d\n%s", d.written, d.valid.file.Bytes()))
		d.replace(f)
		m.logf("has a comment added to its published file: %v", brief{f})
	default:
		m.overwrite()
	}
}

// overwrite replaces the published file by one with other keys, and sees that the old readers come back.
func (m *machine) overwrite() {
	had, f := m.disk.valid, m.operator.latest()
	// With other trouble about, the mend may rightly have to wait for a person.
	troubled := m.disk.record.Pending != nil || m.disk.failing || m.etcd.out || m.source == nil || m.awaitsJoin() || m.noFlags
	if troubled || !slices.Equal(m.operator.pool, statics) {
		return
	}
	m.excuse("foreign edit")
	m.disk.replace(f)
	m.logf("has its published file overwritten with %v", brief{f})
	m.run(true)
	for r, resource := range resources {
		held := m.daemon.status().Phase == status.Converging // until a server with no hash metric has polled
		if lost := had.reads[r] & m.inUse(r) &^ m.disk.valid.reads[r]; lost != 0 && !held {
			m.fail(errUnsafe, "%s has not put back %v, which %s are under", m.name, lost, resource)
		}
	}
}

// applyLateSwap lets a swap that has been given up on arrive.
func (w *world) applyLateSwap() {
	l := w.etcd.late
	if w.etcd.late = nil; l != nil && w.swap(l) {
		w.logf("the late swap is applied")
	}
}
