package simulation

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/daemon/assess"
	"github.com/keyturn-project/keyturn/internal/gate"
	"github.com/keyturn-project/keyturn/internal/gate/survey"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	"github.com/keyturn-project/keyturn/internal/store/scan"
)

// mistakes are the false premises on one machine.
type mistakes struct {
	// otherEtcd, if set, is what its daemon reads in place of the cluster's etcd.
	otherEtcd *etcdCopy
	// otherFile, if set, is what its server reads in place of the published file.
	otherFile *behaviour
	noFlags   bool
	// backup is of the state directory and the source, and deleted the published file that went with a restore of it.
	backup  *backup
	deleted *config.File
}

type backup struct {
	record  statedir.Record
	archive []*config.File
	source  *config.File
}

// etcdCopy is a copy of the cluster's etcd that no API server uses.
type etcdCopy struct {
	cluster
	contents
	leases []ledger.Lease
}

func (c *etcdCopy) Load(context.Context) (*ledger.Ledger, error) { return c.copyOf(c.ledger), nil }

func (c *etcdCopy) Swap(_ context.Context, l *ledger.Ledger) error {
	c.ledger = c.copyOf(l)
	return nil
}

func (c *etcdCopy) Leases(context.Context) ([]ledger.Lease, bool, error) { return c.leases, false, nil }

func (c *etcdCopy) Scan(_ context.Context, q plan.Question, _ []config.Shape) (plan.Stored, bool, error) {
	stored, err := c.answer(q, c.contents)
	return stored, false, err
}

// misconfigure applies the machine's mistakes to a daemon that is starting.
func (m *machine) misconfigure(cfg *gate.Config) {
	name := "real"
	if m.otherEtcd != nil {
		cfg.Etcd, name = m.otherEtcd, "copy"
	}
	cfg.Setup = func() survey.Setup {
		if m.otherFile != nil && !m.noManifest {
			return survey.Setup{Etcd: name, OtherFile: errors.New("the manifest names another file")}
		}
		return survey.Setup{Etcd: name}
	}
	if m.noFlags {
		cfg.Etcd, cfg.Server = nil, nil
	}
}

// settled reports whether the machine has run, and has no mistake yet.
func (m *machine) settled() bool {
	return m.disk.valid != nil && m.disk.record.Etcd.Proved && m.otherEtcd == nil && m.otherFile == nil && !m.noFlags && !m.etcd.restored
}

func (m *machine) readOtherEtcd() {
	if !m.settled() {
		return
	}
	m.crash()
	m.otherEtcd = &etcdCopy{cluster{m}, m.etcd.contents, m.allLeases()}
	m.saw("another etcd")
	m.logf("is given a copy of etcd")
	// Chance alone seldom gets as far as a retirement before the schedule ends.
	for n := range 9 {
		if n%3 == 0 {
			m.edit()
			m.deliver(m.operator.latest())
		}
		m.run(true)
		m.server.write()
		m.advance(drain + time.Second)
		m.check()
	}
}

func (m *machine) readOtherFile() {
	if !m.settled() {
		return
	}
	m.otherFile = m.disk.valid
	if m.chance(10) && m.source != nil {
		m.otherFile = m.behaviourOf(m.source)
		m.excuse("a server on the source")
		for r, reads := range m.otherFile.reads {
			m.disk.archived[r] |= reads // that file stays on the disk
		}
	}
	m.saw("another file")
	m.logf("has its API server moved to another file")
	m.restartServer()
}

func (m *machine) loseFlags() {
	// A peer that it has never seen, it cannot miss.
	if !m.settled() || len(m.disk.record.Seen) < 2 {
		return
	}
	m.crash()
	if m.noFlags = true; m.forgetsPeers {
		m.disk.record.Seen = nil
	}
	m.saw("lost flags")
	m.logf("loses its cluster flags")
}

// restoreState takes a backup the first time, and restores it the second. With
// etcd away the old file is put back by design, so that is left out.
func (m *machine) restoreState() {
	d := &m.disk
	switch {
	case !m.settled() || m.excused || m.awaitsJoin() || m.daemon.busy():
		return
	case m.backup == nil:
		m.backup = &backup{viaJSON(d.record), slices.Clone(d.archive), m.source}
		return
	case m.etcd.out || d.failing || m.etcd.ledger.Members[m.name].ID != d.id:
		return
	}
	m.crash()
	seen := d.record.Seen
	d.record, d.archive, m.source = viaJSON(m.backup.record), slices.Clone(m.backup.archive), m.backup.source
	if m.trustsOldState {
		d.record.Seen = seen
	}
	m.deleted, d.content, d.valid = d.valid.file, statedir.Content{}, nil
	m.saw("old state directory")
	m.logf("has its state directory and source restored, and no published file")
	m.run(true)
}

// mendMistakes is the operator doing what the hints say.
func (m *machine) mendMistakes() {
	if m.otherEtcd != nil || m.noFlags {
		m.crash()
	}
	restart := m.otherFile != nil
	// While its Lease lasts the others cannot have moved on, and its keys are still the right ones.
	lease, _ := m.server.lease()
	onlyCopy := !slices.ContainsFunc(m.machines, func(m *machine) bool { return m.disk.valid != nil })
	if m.deleted != nil && m.disk.valid == nil && (onlyCopy || m.now.Before(lease.Expires)) {
		m.disk.replace(m.deleted)
	}
	if m.mistakes = (mistakes{}); restart {
		m.server.stop()
		m.advance(3 * time.Second)
	}
}

// checkConditions has the daemon audit the etcd that it sees, just after a pass.
// If that leaves every condition true, its API server must read all that is really stored.
func (m *machine) checkConditions() {
	s, runs, seen := m.daemon.gate.Snapshot(), m.server.runs, m.etcd.contents
	if runs == nil || s.Published == nil || (m.otherEtcd == nil && m.otherFile == nil) {
		return
	}
	if m.otherEtcd != nil {
		seen = m.otherEtcd.contents
	}
	audit := &assess.Audit{Result: &scan.Result{}, Hash: s.Published.Hash()}
	var unreadable keys
	for r := range resources {
		if (seen.objects[r][0]|seen.objects[r][1])&^m.behaviourOf(s.Published).reads[r] != 0 {
			audit.Unreadable = []scan.Object{{}}
		}
		unreadable |= (m.etcd.objects[r][0] | m.etcd.objects[r][1]) &^ runs.reads[r]
	}
	if unreadable == 0 {
		return
	}
	m.saw("unreadable data under a false premise")
	conditions := assess.Status(assess.Snapshot{Snapshot: s, Audit: audit}).Conditions
	if !slices.ContainsFunc(conditions, func(c status.Condition) bool { return c.Status != status.True }) {
		m.fail(errUnsafe, "%s shows every condition true, and its API server cannot read what is under %v", m.name, unreadable)
	}
}
