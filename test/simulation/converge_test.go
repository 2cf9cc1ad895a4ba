package simulation

import (
	"fmt"
	"slices"
	"time"

	"github.com/keyturn-project/keyturn/internal/status"
)

// patience bounds the calm. It allows for two sources in turn, each of whose
// steps a server with no hash metric may take several minutes to confirm.
const patience = 45 * time.Minute

// attend does for a machine what its operator, and the daemon's rewriter, would.
func (m *machine) attend() {
	if m.server.legacy && m.disk.valid != nil && m.server.runs != nil {
		m.server.stop()
		m.advance(3 * time.Second)
	}
	m.server.start()
	d := m.daemon
	if d == nil || len(d.requests) > 0 {
		return
	}
	view := d.gate.Snapshot()
	switch s := d.status(); {
	case s.Reason == status.ApprovalNeeded:
		d.request("approves plaintext", func() error {
			_, err := d.gate.Requests.Approve(silent, s.SourceHash, []status.Allowance{status.AllowPlaintext})
			return err
		})
	case s.Reason == status.KeyInUse, m.calm && !view.Rewrite.Wanted && m.awaitsJoin() && m.stale():
		d.request("asks for a rewrite", func() error { return d.gate.Rewrites.Ask(s.SourceHash) })
	case d.gate.Snapshot().Tracker.Unpublished != nil && m.calm && m.server.runs != nil:
		m.server.stop()
	case s.Reason == status.DuplicateMember:
		d.request("removes its own old record", func() error { return d.gate.RemoveMember(silent, m.name, true) })
	}
	for _, gone := range m.gone {
		if m.now.Sub(gone.goneAt) > drain && gone.lingers() {
			d.request("removes a member", func() error { return d.gate.RemoveMember(silent, gone.name, false) })
		}
	}
	if order := view.Rewrite; order.Wanted && order.Blocked == nil && m.server.runs != nil && !m.etcd.out {
		m.rewrite()
		if order.Drained && d.gate.Rewrites.AskedFor() == order.SourceHash {
			d.request("ends a rewrite", func() error { d.gate.Rewrites.Fulfil(order, 0); return nil })
		}
	}
}

func (d *daemon) request(what string, do func() error) {
	d.requests = append(d.requests, func() {
		err := do()
		d.logf("%s: error %v", what, err)
		if err == nil {
			d.saw(what)
		}
	})
}

func (w *world) awaitsJoin() bool {
	return slices.ContainsFunc(w.machines, func(m *machine) bool { return m.disk.valid == nil })
}

// lingers reports whether anything in etcd still speaks for a destroyed machine.
func (m *machine) lingers() bool {
	l := m.etcd.ledger
	_, member := l.Members[m.name]
	lease, ran := m.server.lease()
	return member || slices.Contains(l.Awaited, m.name) || ran && l.Dismissed[lease.Name] != lease.Revision
}

// movable calls f for each object that a rewrite through this machine's server would move.
func (m *machine) movable(f func(object *keys, to keys)) {
	if b := m.server.runs; b != nil {
		for r := range resources {
			for i, key := range m.etcd.objects[r] {
				if key&b.reads[r] != 0 && key != b.writes[r] {
					f(&m.etcd.objects[r][i], b.writes[r])
				}
			}
		}
	}
}

func (m *machine) stale() (stale bool) {
	m.movable(func(*keys, keys) { stale = true })
	return stale
}

func (m *machine) rewrite() {
	m.movable(func(object *keys, to keys) {
		m.logf("rewrites an object from %v to %v", *object, to)
		*object = to
		m.saw("rewrite")
		m.daemon.gate.Rescan()
	})
}

// converge ends the faults, gives every machine one source, and waits for the cluster to get there.
func (w *world) converge() {
	if w.err != nil {
		return
	}
	w.logf("CALM")
	w.calm, w.etcd.out = true, false
	w.applyLateSwap()
	target := w.operator.latest()
	for _, m := range w.machines {
		m.server.rejects, m.server.muted, m.kmsOut, m.disk.failing = false, false, false, false
		m.mendMistakes()
	}
	mended := false
	for deadline := w.now.Add(patience); w.err == nil; w.advance(drain + time.Second) {
		done := true
		for _, m := range w.machines {
			m.deliver(target)
			m.attend()
			m.run(true)
			w.check()
			runs := m.server.runs
			done = done && m.daemon.status().Phase == status.InSync && runs != nil && runs.file != nil &&
				runs.file.Hash() == target.Hash() && m.disk.valid.file.Hash() == target.Hash()
		}
		switch {
		case done:
			return
		case w.excused:
			w.discardUnreadable()
		}
		if !mended && slices.ContainsFunc(w.machines, (*machine).wantsNewName) {
			w.saw("new name")
			target, mended = compose([]string{"'*.*'"}, []provider{spare}, spare), true
		}
		if w.now.After(deadline) {
			w.fail(errStuck, "no convergence in %s:%s", patience, w.statuses())
		}
	}
}

// wantsNewName reports whether a daemon has asked for another source, and may be right to.
func (m *machine) wantsNewName() bool {
	pool := m.operator.pool
	switch m.daemon.status().Reason {
	case status.KeyNameReused, status.PeerKeyMismatch, status.KeyMissing:
		return slices.Contains(pool, impostors[0])
	case status.NoSafeStep:
		return slices.Contains(pool, plugins[0])
	default:
		return false
	}
}

// discardUnreadable is the operator giving up on objects that a fault outside the invariant has stranded.
func (w *world) discardUnreadable() {
	for _, m := range w.machines {
		reader := m.disk.valid
		if reader == nil && m.daemon.status().Reason == status.KeyMissing {
			reader = m.server.runs // such an object keeps it from its first file, and the others wait for that
		}
		for r := range resources {
			if reader != nil {
				w.etcd.objects[r][0] &= reader.reads[r]
				w.etcd.objects[r][1] &= reader.reads[r]
			}
		}
	}
}

func (w *world) statuses() (s string) {
	for _, m := range w.machines {
		c := m.daemon.status().Cause
		s += fmt.Sprintf("\n  %s is %s (%s): %s", m.name, c.Phase, c.Reason, c.Message)
	}
	return s
}
