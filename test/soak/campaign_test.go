//go:build soak

package soak

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/kms/kmstest"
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

	// sources are the good sources so far. The last is the one to converge on.
	sources []string
	names   int
	agenda  []task
	// hurried is whether a server is restarted onto a new file, and not left to poll.
	hurried bool
}

type task struct {
	due time.Time
	do  func()
}

func newCampaign(t *testing.T, seed uint64, duration time.Duration) *campaign {
	c := &campaign{t: t, rand: rand.New(rand.NewPCG(seed, 0)), start: time.Now(), counts: &counts{n: map[string]int{}}}
	c.etcd = testenv.StartEtcd(t, testenv.EtcdOptions{Fsync: true})
	c.plugins = []*kmstest.Plugin{fx.Plugin(t), fx.Plugin(t), fx.Plugin(t)}
	c.sources = []string{fx.File(fx.Static("aescbc", c.newName()))}
	c.members = []*member{newMember(c, "cp1", "1.34"), newMember(c, "cp2", "1.29")}
	c.files = watchFiles(c)
	for _, m := range c.members {
		m.Deliver(c.source())
		m.startDaemon()
		testenv.Eventually(t, func() error { _, err := os.Stat(m.Published); return err })
		m.startServer()
		fx.Must(t, m.API.WaitReady())
	}
	c.client = startClient(c, seed)
	c.start, c.end = time.Now(), time.Now().Add(duration)
	return c
}

func (c *campaign) source() string { return c.sources[len(c.sources)-1] }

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

// tend does what is due, stands in for the kubelet and the operator, and pauses.
func (c *campaign) tend() {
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
	time.Sleep(250 * time.Millisecond)
}

// disturb makes a good edit, and then a storm of edits and faults while the
// daemons are on their way to it.
func (c *campaign) disturb(round uint64) {
	c.hurried = round%3 != 0
	c.note("rounds", round, "hurried:", c.hurried)
	pick(c, c.goodEdit, c.goodEdit, c.rotate)()
	for range 24 {
		for until := time.Now().Add(c.upTo(7 * time.Second)); time.Now().Before(until); {
			c.tend()
		}
		if time.Now().After(c.end) {
			return
		}
		pick(c, c.goodEdit, c.badEdit, c.badEdit, c.killDaemon, c.killDaemon, c.killServer,
			c.breakKMS, c.breakEtcd, c.fillDisk, c.damageState)()
	}
}

// report logs the counts, and after a failure keeps the daemons' logs.
func (c *campaign) report() {
	c.t.Logf("after %v:\n%s", time.Since(c.start).Round(time.Second), c.counts)
	if !c.t.Failed() {
		return
	}
	dir, err := os.MkdirTemp("", "keyturn-soak")
	fx.Must(c.t, err)
	for _, m := range c.members {
		record, _ := os.ReadFile(filepath.Join(m.StateDir, "state.json")) // it may be a fault's victim
		for name, text := range map[string]string{".log": m.logs(), "-published.yaml": m.PublishedText(), "-state.json": string(record)} {
			fx.Must(c.t, os.WriteFile(filepath.Join(dir, m.Name+name), []byte(text), 0o600))
		}
	}
	c.t.Logf("the daemons' logs and files are in %s", dir)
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
