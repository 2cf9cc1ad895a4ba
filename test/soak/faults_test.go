//go:build soak

package soak

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/keyturn-project/keyturn/internal/status"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

// filler is the file that takes up the rest of a disk.
const filler = "filler"

func (m *member) killDaemon(downFor time.Duration) {
	m.collect()
	m.killed, m.daemonDue = m.killed || !m.Daemon.Exited(), time.Now().Add(downFor)
	m.Daemon.Kill()
	m.status = status.Status{}
}

func (c *campaign) killDaemon() {
	m := pick(c, c.members...)
	c.note("fault: kill -9 of a daemon", m.Name, m.status.Reason)
	m.killDaemon(pick(c, 0, c.upTo(10*time.Second)))
}

func (c *campaign) killServer() {
	m := pick(c, c.members...)
	c.note("fault: kill -9 of an API server", m.Name)
	m.API.Kill()
	m.ready, m.serverDue = false, time.Now().Add(pick(c, 0, c.upTo(10*time.Second)))
}

func (c *campaign) breakKMS() {
	plugins := pick(c, c.plugins, c.plugins[:1], c.plugins[1:])
	c.note("fault: KMS hang")
	for _, p := range plugins {
		p.SetHung(true)
		c.after(3*time.Second+c.upTo(12*time.Second), func() { p.SetHung(false) })
	}
}

func (c *campaign) breakEtcd() {
	compact, downFor := c.rand.IntN(2) == 0, c.upTo(6*time.Second)
	if compact {
		c.note("fault: etcd compaction")
		c.etcd.Start()
		c.etcd.Compact()
		return
	}
	c.note("fault: kill -9 of etcd")
	c.etcd.Kill()
	c.after(downFor, c.etcd.Start)
}

func mountSmallDisk(t *testing.T, dir string) {
	fx.Must(t, os.MkdirAll(dir, 0o700))
	fx.Must(t, syscall.Mount("tmpfs", dir, "tmpfs", 0, "size=16m,mode=0700"))
	t.Cleanup(func() { _ = syscall.Unmount(dir, syscall.MNT_DETACH) })
}

func (c *campaign) fillDisk() {
	m := pick(c, c.members...)
	both := []string{m.StateDir, filepath.Dir(m.Published)}
	dirs, fullFor := pick(c, both, both[:1], both[1:]), 3*time.Second+c.upTo(15*time.Second)
	c.note("fault: full disk", m.Name, filepath.Base(dirs[0]), "and", len(dirs)-1, "more")
	for _, dir := range dirs {
		path := filepath.Join(dir, filler)
		if err := os.WriteFile(path, make([]byte, 17<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
			c.t.Fatalf("filling %s: %v", dir, err)
		}
		m.full, m.starved = m.full+1, true
		c.after(fullFor, func() {
			m.full--
			fx.Must(c.t, os.RemoveAll(path))
		})
	}
}

// damageState spoils files of the state directory, under a running daemon or a dead one.
func (c *campaign) damageState() {
	m := pick(c, c.members...)
	target := pick(c, "state.json", "state.json", "member.json", "history.jsonl", "archive", "share.json", "ages.json", "revoked.json", "sources", "everything")
	how, kill, cut := pick(c, "garbage", "truncation", "deletion"), c.rand.IntN(3) > 0, c.rand.Float64()
	c.note("fault: damaged "+target, m.Name, how, "with a restart:", kill)
	c.counts.add("damage by " + how)
	if m.collect(); kill {
		m.killDaemon(0)
	}
	c.files.requireSeen(m) // while the archive can still supply what was missed
	patterns := []string{target}
	switch target {
	case "archive", "sources":
		patterns = []string{target + "/*.yaml"}
	case "everything":
		patterns = []string{"*/*.yaml", "*.json", "*.jsonl"}
	}
	var paths []string
	for _, pattern := range patterns {
		found, err := filepath.Glob(filepath.Join(m.StateDir, pattern))
		fx.Must(c.t, err)
		paths = append(paths, found...)
	}
	m.damaged = true
	m.forgetful = m.forgetful || slices.Contains([]string{"history.jsonl", "archive", "revoked.json", "everything"}, target)
	m.lostID = m.lostID || target == "member.json" || target == "everything"
	for _, path := range paths {
		info, err := os.Stat(path)
		switch {
		case err != nil:
			continue // the daemon has set it aside
		case how == "garbage":
			err = os.WriteFile(path, []byte("\x00\xff{\"version\": garbage\n"), 0o600)
		case how == "truncation":
			err = os.Truncate(path, int64(cut*float64(info.Size())))
		default:
			err = os.Remove(path)
		}
		if !errors.Is(err, syscall.ENOSPC) && !errors.Is(err, os.ErrNotExist) {
			fx.Must(c.t, err)
		}
	}
}
