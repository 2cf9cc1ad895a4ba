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

// converge ends the faults, and requires that the last good source goes live
// everywhere and reads every value.
func (c *campaign) converge() {
	for len(c.agenda) > 0 {
		c.tend()
	}
	c.collect()
	began, logged, renamed := time.Now(), time.Now(), false
	for _, m := range c.members {
		m.Deliver(c.source())
	}
	for c.tend(); slices.ContainsFunc(c.members, c.behind); c.tend() {
		if !renamed && slices.ContainsFunc(c.members, c.nameSpoilt) {
			renamed = true
			c.note("mend: a new key name", c.describe())
			c.sources = append(c.sources, c.newSource())
			for _, m := range c.members {
				m.Deliver(c.source())
			}
		}
		if time.Since(began) > convergeLimit {
			c.t.Fatalf("no convergence %v after the last fault:%s", convergeLimit, c.describe())
		}
		if time.Since(logged) > 30*time.Second {
			logged = time.Now()
			c.t.Logf("converging:%s", c.describe())
		}
	}
	c.note("convergences", "after", time.Since(began).Round(time.Second), "on", c.members[0].PublishedKeys("secrets"))
	c.client.readBack(c.tend)
	c.collect()
	for _, m := range c.members {
		c.files.requireSeen(m)
	}
}

func (c *campaign) behind(m *member) bool {
	return !m.ready || m.status.Phase != status.InSync || m.status.SourceHash != config.Hash([]byte(c.source())) || m.PublishedText() != c.source()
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
	if ledger == "" {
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
