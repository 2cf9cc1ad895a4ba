//go:build soak

package soak

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/kms/kmstest"
	"github.com/keyturn-project/keyturn/test/rig"
)

// campaign is the cluster and its operator. One goroutine makes every edit and
// fault; what takes time is put on the agenda, so that faults overlap.
type campaign struct {
	t          *testing.T
	rand       *rand.Rand
	start, end time.Time
	counts     *counts

	etcd    *testenv.Etcd
	members []*member
	plugins []*kmstest.Plugin
	client  *client
	files   *files
	backups *backups
	// webhook is nil unless one is installed.
	webhook *webhook
	// shareSecret and released are paths: of a file for --share-secret, and of the released keyturn.
	shareSecret, released string

	// sources are the good sources so far. The last is the one to converge on.
	sources []string
	// known has all that has been in a source, good or bad. scheduled is the last that the schedule made.
	known     map[string]bool
	scheduled string
	// finished is the source of the last convergence, and replaced are those before it.
	finished string
	replaced []string

	names  int
	agenda []task
	// pollUntil is when servers are restarted onto new files again, and no longer left to poll.
	pollUntil time.Time
	// keepConflicts stops the operator from settling them.
	keepConflicts bool
}

type task struct {
	due time.Time
	do  func()
}

func newCampaign(t *testing.T, seed uint64, duration time.Duration, first round) *campaign {
	c := &campaign{t: t, rand: rand.New(rand.NewPCG(seed, 0)), start: time.Now(), counts: &counts{n: map[string]int{}}, known: map[string]bool{"": true}}
	c.etcd = testenv.StartEtcd(t, testenv.EtcdOptions{Fsync: true, Quota: quota})
	c.plugins = []*kmstest.Plugin{fx.Plugin(t), fx.Plugin(t), fx.Plugin(t)}
	c.shareSecret, c.released = testenv.WriteFile(t, "sa.key", fx.Secret("sharing")), rig.Released(t)
	c.sources = []string{fx.File(fx.Static("aescbc", c.newName()))}
	if first.from != nil {
		c.sources[0] = first.from(c)
	}
	c.members = []*member{newMember(c, "cp1", testenv.Kubernetes()), newMember(c, "cp2", "1.29"), newMember(c, "cp3", "1.34")}
	c.files = watchFiles(c)
	if first.name == "released" { // so that it makes the state directory, too
		pick(c, c.members...).setBinary(c.released)
	}
	for _, m := range c.members {
		m.Conceal("secret: " + fx.Secret("sharing"))
		m.deliver(c.source())
		m.startDaemon()
		testenv.Eventually(t, func() error { _, err := os.Stat(m.Published); return err })
		m.startServer()
		fx.Must(t, m.API.WaitReady())
	}
	c.client = startClient(c, seed)
	c.start, c.end = time.Now(), time.Now().Add(duration)
	c.upgraded()[0].AwaitCondition(status.Recoverable, status.True)
	c.backups = startBackups(c, seed)
	c.converge((*campaign).newSource)
	return c
}

func (c *campaign) source() string { return c.sources[len(c.sources)-1] }

// over reports whether the time for faults has run out.
func (c *campaign) over() bool { return time.Now().After(c.end) }

// note counts an event and logs it.
func (c *campaign) note(event string, details ...any) {
	c.counts.add(event)
	c.t.Logf("%7.1fs %s: %s", time.Since(c.start).Seconds(), event, strings.TrimSpace(fmt.Sprintln(details...)))
}

func (c *campaign) after(d time.Duration, do func()) {
	c.agenda = append(c.agenda, task{time.Now().Add(d), do})
	slices.SortStableFunc(c.agenda, func(a, b task) int { return a.due.Compare(b.due) })
}

func (c *campaign) upTo(d time.Duration) time.Duration {
	return time.Duration(c.rand.Int64N(int64(d)))
}

func pick[T any](c *campaign, from ...T) T { return from[c.rand.IntN(len(from))] }

// some returns all the members, as often as not, or else one or two.
func (c *campaign) some() []*member {
	one := pick(c, c.members...)
	return pick(c, c.members, c.members, []*member{one}, without(c.members, one))
}

// pair returns two members.
func (c *campaign) pair() (one, other *member) {
	one = pick(c, c.members...)
	return one, pick(c, without(c.members, one)...)
}

// upgraded returns the members that do not run the last release.
func (c *campaign) upgraded() []*member {
	return slices.DeleteFunc(slices.Clone(c.members), func(m *member) bool { return !m.isCurrent() })
}

func without(members []*member, m *member) []*member {
	return slices.DeleteFunc(slices.Clone(members), func(other *member) bool { return other == m })
}

// tend does what is due, stands in for the kubelet and the operator, and pauses.
func (c *campaign) tend() {
	if c.adopt() {
		c.scheduled = c.source()
		c.note("scheduled rotations started")
	}
	for len(c.agenda) > 0 && time.Now().After(c.agenda[0].due) {
		next := c.agenda[0]
		c.agenda = c.agenda[1:]
		next.do()
	}
	for _, m := range c.members {
		m.tend()
	}
	if c.t.Failed() {
		c.t.FailNow()
	}
	time.Sleep(400 * time.Millisecond)
}

// storm makes n edits or faults, a few seconds apart, and then ends those that last.
func (c *campaign) storm(n int, faults ...func()) {
	for ; n > 0 && !c.over(); n-- {
		pick(c, faults...)()
		for until := time.Now().Add(c.upTo(6 * time.Second)); time.Now().Before(until); {
			c.tend()
		}
	}
	for _, left := range c.agenda {
		left.do()
	}
	c.agenda = nil
}

// report logs the counts, and after a failure keeps the daemons' logs.
func (c *campaign) report() {
	c.backups.halt()
	c.countFromLogs()
	c.t.Logf("after %v:\n%s", time.Since(c.start).Round(time.Second), c.counts)
	if !c.t.Failed() {
		return
	}
	dir, err := os.MkdirTemp("", "keyturn-soak")
	fx.Must(c.t, err)
	for _, m := range c.members {
		record, _ := os.ReadFile(filepath.Join(m.StateDir, "state.json")) // it may be a fault's victim
		for name, text := range map[string]string{".log": m.logs(), "-published.yaml": m.PublishedText(), "-source.yaml": m.SourceText(), "-state.json": string(record)} {
			fx.Must(c.t, os.WriteFile(filepath.Join(dir, m.Name+name), []byte(text), 0o600))
		}
	}
	if c.backups.failed {
		fx.Must(c.t, exec.Command("cp", c.backups.latest, c.backups.privateKey, dir).Run())
	}
	c.t.Logf("the daemons' logs and files are in %s", dir)
}

const sharedSources, automaticScrubs = "sources written by sharing", "automatic scrubs"

// countFromLogs counts what the daemons have done unasked.
func (c *campaign) countFromLogs() {
	for event, line := range map[string]string{sharedSources: `"Replaced the source"`, automaticScrubs: `"Scrubbing the old values`} {
		logged := 0
		for _, m := range c.members {
			logged += strings.Count(m.logs(), line)
		}
		for c.counts.get(event) < logged {
			c.counts.add(event)
		}
	}
}

type counts struct {
	mu sync.Mutex
	n  map[string]int
}

func (c *counts) add(event string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.n[event]++
}

func (c *counts) get(event string) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.n[event]
}

func (c *counts) String() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	var b strings.Builder
	for _, event := range slices.Sorted(maps.Keys(c.n)) {
		fmt.Fprintf(&b, "%6d %s\n", c.n[event], event)
	}
	return b.String()
}
