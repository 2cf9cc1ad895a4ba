//go:build soak

package soak

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

// convergeLimit allows for several steps of a minute's poll each, after the
// wait that follows a lost state.
const convergeLimit = 10 * time.Minute

// await tends the cluster until done, which has to come. It returns false if the campaign is over first.
func (c *campaign) await(what string, done func() bool) bool {
	c.pursue(what, func() bool { return c.over() || done() })
	return !c.over()
}

// pursue keeps the good source before the daemons until done.
func (c *campaign) pursue(what string, done func() bool) {
	began, logged := time.Now(), time.Now()
	for c.tend(); !done(); c.tend() {
		c.insist()
		if time.Since(began) > convergeLimit {
			c.t.Fatalf("waited %v for %s:%s", convergeLimit, what, c.describe())
		}
		if time.Since(logged) > 30*time.Second {
			logged = time.Now()
			c.t.Logf("waiting for %s:%s", what, c.describe())
		}
	}
}

// converge requires that the last good source goes live everywhere and reads
// every value. fresh replaces a source that a bad edit has put out of reach.
func (c *campaign) converge(fresh func(*campaign) string) {
	c.collect()
	began, renamed := time.Now(), false
	c.pursue("convergence", func() bool {
		if !renamed && slices.ContainsFunc(c.members, c.nameSpoilt) {
			renamed = true
			c.note("mend: a new key name", c.describe())
			c.edit(fresh(c))
		}
		return !slices.ContainsFunc(c.members, c.behind)
	})
	c.note("convergences", "after", time.Since(began).Round(time.Second), "on", c.members[0].PublishedKeys("secrets"))
	c.noteFinished()
	c.client.readBack(c.tend)
	c.collect()
	for _, m := range c.members {
		c.files.requireSeen(m)
	}
}

func (c *campaign) behind(m *member) bool {
	return !m.ready || m.expiring || m.status.Phase != status.InSync || m.status.SourceHash != config.Hash([]byte(c.source())) || m.PublishedText() != c.source()
}

// nameSpoilt reports whether a bad edit has got a secret of its own published
// under a name of the good source, which then can never be reached.
func (c *campaign) nameSpoilt(m *member) bool {
	s := m.status
	return s.SourceHash == config.Hash([]byte(c.source())) && (s.Reason == status.KeyNameReused || s.Reason == status.PeerKeyMismatch) &&
		c.files.contradict(c.source())
}

func (c *campaign) describe() (text string) {
	for _, m := range c.members {
		text += fmt.Sprintf("\n%s [%s] ready=%v: %s (%s) %s", m.Name, m.PublishedKeys("secrets"), m.ready, m.status.Phase, m.status.Reason, m.status.Message)
		if s := m.status.Schedule; s != nil && s.HeldBy != "" {
			text += "; the schedule: " + s.HeldBy
		}
		if condition, found := m.status.First(status.False); found {
			text += fmt.Sprintf("; not %s: %s", condition.Type, condition.Message)
		}
	}
	return text
}

// collect gathers what must hold no key, besides the logs, statuses and output
// of commands that the machines keep by themselves.
func (c *campaign) collect() {
	var ledger string
	testenv.Eventually(c.t, func() error {
		ctx, cancel := context.WithTimeout(c.t.Context(), 10*time.Second)
		defer cancel()
		// All that sorts before the API servers' prefix.
		resp, err := c.etcd.Client.Get(ctx, "/", clientv3.WithRange("/registry/"))
		if err == nil {
			for _, kv := range resp.Kvs {
				ledger += string(kv.Value)
			}
		}
		return err
	})
	if ledger == "" && c.counts.get("convergences") > 0 {
		c.t.Fatalf("found no ledger to search for keys")
	}
	for _, m := range c.members {
		m.Shown(ledger)
		m.collect()
	}
}

func (m *member) collect() {
	for _, path := range []string{"/metrics", "/healthz?verbose"} {
		if _, _, err := m.Get(path); err == nil {
			m.c.counts.add("searched for keys: " + path)
		}
	}
	entries, err := os.ReadDir(m.StateDir)
	fx.Must(m.c.t, err)
	for _, e := range entries {
		if e.Type().IsRegular() && e.Name() != filler {
			data, _ := os.ReadFile(filepath.Join(m.StateDir, e.Name())) // a temporary file may be gone
			m.Shown(string(data))
		}
	}
}
