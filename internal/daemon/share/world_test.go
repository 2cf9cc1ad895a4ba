package share

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/rotation"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

// world is machines and an etcd in memory, around the real Member. A source is
// any text, and the gate refuses one with "typo" in it.
type world struct {
	t        testing.TB
	ctx      context.Context
	now      time.Time
	etcd     database
	down     bool
	machines []*machine
	// between runs before and after each write and each read of etcd, so that a
	// test can put anything there, even a crash.
	between func(*machine)
	oracle  oracle
	log     []string
}

// database is what a restore puts back.
type database struct {
	records  map[string]Stored
	revision int64
	members  []string
	rotation turn
}

func (d database) clone() database {
	d.records, d.members = maps.Clone(d.records), slices.Clone(d.members)
	return d
}

// files is a machine's disk. An empty source is none.
type files struct {
	source, published string
	writes            int // of the source
	state             []byte
	kept              map[string]string
	ages              rotation.Ages
}

func (f files) clone() files {
	f.kept = maps.Clone(f.kept)
	return f
}

type machine struct {
	w    *world
	name string
	files
	secrets  []Secret
	readOnly bool
	// member is nil while the daemon is down, or is a released one.
	member   *Member
	released bool
	busy     bool
}

func testSecret(t testing.TB, name string) Secret {
	secret, err := newSecret([]byte(fx.Secret(name)))
	fx.Must(t, err)
	return secret
}

// newWorld starts a machine for each source, and runs no pass.
func newWorld(t testing.TB, sources ...string) *world {
	w := &world{
		t: t, ctx: klog.NewContext(t.Context(), logr.Discard()), now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC),
		etcd: database{records: map[string]Stored{}}, between: func(*machine) {},
	}
	w.oracle = newOracle(w)
	for i, source := range sources {
		m := &machine{w: w, name: fmt.Sprint("cp", i+1), secrets: []Secret{testSecret(t, "ours")}}
		m.files = files{source: source, published: source, kept: map[string]string{}}
		w.machines = append(w.machines, m)
		w.oracle.wrote(m, source)
		m.start()
	}
	return w
}

func (w *world) logf(format string, args ...any) {
	w.log = append(w.log, w.now.Format("02 15:04:05 ")+fmt.Sprintf(format, args...))
}

func (w *world) fatalf(format string, args ...any) {
	w.t.Helper()
	w.t.Fatalf("%s\n%s", fmt.Sprintf(format, args...), strings.Join(w.log[max(0, len(w.log)-60):], "\n"))
}

// settle runs passes until a round of them writes nothing to etcd.
func (w *world) settle() {
	w.t.Helper()
	for range 20 {
		before := w.etcd.revision
		for _, m := range w.machines {
			m.pass()
		}
		if w.etcd.revision == before {
			return
		}
	}
	w.fatalf("the members never stop writing")
}

// store writes a record as someone with access to etcd can.
func (w *world) store(key string, data []byte) {
	w.etcd.revision++
	w.etcd.records[key] = Stored{data, w.etcd.revision}
}

// chainIn reads a chain's record without the code under test.
func chainIn(data []byte) Chain {
	var record struct{ Body Chain }
	_ = json.Unmarshal(data, &record) // a damaged one is none
	return record.Body
}

func (w *world) chain() Chain { return chainIn(w.etcd.records["chain"].Data) }

func hashOf(source string) string {
	if source == "" {
		return ""
	}
	return config.Hash([]byte(source))
}

func (m *machine) signer() Signer { return Signer{"/registry/", m.secrets} }

func (m *machine) start() {
	m.w.logf("%s starts (released: %t)", m.name, m.released)
	if m.member = nil; m.released {
		return
	}
	member, err := New(m.w.ctx, Config{
		Name: m.name, Signer: m.signer(), Store: m, Disk: m,
		Now: func() time.Time { return m.w.now }, Ages: func() rotation.Ages { return m.ages },
	})
	fx.Must(m.w.t, err)
	m.member = member
}

// edit writes the source as an operator or a playbook does.
func (m *machine) edit(source string) {
	m.w.logf("%s is given %q", m.name, source)
	m.source = source
	m.writes++
	m.w.oracle.wrote(m, source)
}

func (m *machine) take(side Side) error {
	m.w.logf("%s takes %s", m.name, side)
	m.w.oracle.took(m, side)
	return m.member.Take(side)
}

// pass is one of the gate's, reduced to whether it publishes, and one of sharing's.
func (m *machine) pass() {
	if m.member == nil && !m.released {
		return
	}
	if !m.w.down && !slices.Contains(m.w.etcd.members, m.name) {
		m.w.etcd.members = append(m.w.etcd.members, m.name)
	}
	if m.released {
		return
	}
	m.member.Pass(m.w.ctx, Gate{Accepted: m.accepted(), Unpublished: m.published == ""})
	m.w.oracle.passed(m)
	if m.accepted() != "" && m.source != m.published && m.member.View().Hold(hashOf(m.source)) == nil {
		m.w.logf("%s publishes %q", m.name, m.source)
		m.published = m.source
		m.w.oracle.published(m)
	}
}

func (m *machine) accepted() string {
	if strings.Contains(m.source, "typo") {
		return ""
	}
	return hashOf(m.source)
}

func (m *machine) standing() Standing { return m.member.View().Standing(hashOf(m.source)) }

func (m *machine) faults() string { return fmt.Sprint(m.member.View().Faults()) }

var errDown = errors.New("etcd is down")

func (m *machine) Members(context.Context) ([]string, error) {
	return slices.Clone(m.w.etcd.members), nil
}

func (m *machine) List(context.Context) (map[string]Stored, error) {
	defer m.w.between(m)
	if m.w.down {
		return nil, errDown
	}
	return maps.Clone(m.w.etcd.records), nil
}

func (m *machine) Put(_ context.Context, key string, data []byte, revision int64) error {
	w := m.w
	switch w.between(m); {
	case w.down:
		return errDown
	case w.etcd.records[key].Revision != revision:
		return ledger.ErrConflict
	}
	w.oracle.storing(m, key, data)
	w.store(key, data)
	if w.between(m); w.down {
		return errDown // although it is stored
	}
	return nil
}

func (m *machine) ReadSource() ([]byte, error) {
	if m.source == "" {
		return nil, fs.ErrNotExist
	}
	return []byte(m.source), nil
}

func (m *machine) SourceStamp() string { return fmt.Sprint(m.writes) }

func (m *machine) ReplaceSource(data []byte, oldHash string) error {
	if m.w.between(m); m.readOnly {
		return fs.ErrPermission
	}
	if hashOf(m.source) != oldHash {
		return statedir.ErrChanged
	}
	m.w.logf("%s replaces %q by %q", m.name, m.source, data)
	m.w.oracle.replacing(m, string(data))
	m.source = string(data)
	m.writes++
	m.w.between(m)
	return nil
}

func (m *machine) Writable() error {
	if m.readOnly {
		return fs.ErrPermission
	}
	return nil
}

func (m *machine) Keep(data []byte) error {
	m.kept[config.Hash(data)] = string(data)
	return nil
}

func (m *machine) Kept(hash string) ([]byte, bool) {
	source, ok := m.kept[hash]
	return []byte(source), ok
}

func (m *machine) ReadState() ([]byte, error) {
	if m.state == nil {
		return nil, fs.ErrNotExist
	}
	return m.state, nil
}

func (m *machine) WriteState(data []byte) error {
	m.state = data
	if m.busy {
		m.w.between(m)
	}
	return nil
}
