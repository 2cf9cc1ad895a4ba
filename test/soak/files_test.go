//go:build soak

package soak

import (
	"context"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/fsnotify/fsnotify"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

var publishLine = regexp.MustCompile(`"Published" .*hash="(sha256:[0-9a-f]{64})"`)

// files are all that have been published. Each must boot an API server: a
// member's own if that happens to start on it, and otherwise a spare.
type files struct {
	c *campaign

	mu     sync.Mutex
	all    []*file
	booted map[string]bool
	// last is whether no member's server is going to start again.
	last bool
}

type file struct {
	*config.File
	version string
	seen    time.Time
}

func watchFiles(c *campaign) *files {
	fs := &files{c: c, booted: map[string]bool{}}
	var wg sync.WaitGroup
	spares, etcd := map[string]*testenv.APIServer{}, testenv.StartEtcd(c.t, testenv.EtcdOptions{})
	path := filepath.Join(c.t.TempDir(), "boot.yaml")
	for _, m := range c.members {
		spares[m.version] = testenv.StartAPIServer(c.t, testenv.APIServerOptions{
			Etcd: etcd, Version: m.version, EncryptionConfig: path, Flags: []string{kmsV1}, NotStarted: true,
		})
		watcher, err := fsnotify.NewWatcher()
		fx.Must(c.t, err)
		fx.Must(c.t, watcher.Add(filepath.Dir(m.Published)))
		wg.Go(func() { fs.follow(c.t.Context(), m, watcher) })
	}
	wg.Go(func() {
		for ctx := c.t.Context(); ctx.Err() == nil; time.Sleep(250 * time.Millisecond) {
			if f := fs.next(); f != nil {
				fs.boot(ctx, spares[f.version], path, f)
			}
		}
	})
	c.t.Cleanup(wg.Wait)
	return fs
}

// follow takes in each file that a member publishes, and counts what it changed.
func (fs *files) follow(ctx context.Context, m *member, watcher *fsnotify.Watcher) {
	defer func() { _ = watcher.Close() }()
	var previous []config.Key
	for {
		select {
		case <-ctx.Done():
			return
		case err := <-watcher.Errors:
			fs.c.t.Errorf("watching %s: %v", m.Published, err)
		case event := <-watcher.Events:
			if event.Name != m.Published {
				continue
			}
			f, err := config.Open(m.Published)
			if ctx.Err() != nil {
				return
			} else if err != nil {
				fs.c.t.Errorf("%s has published something that is not a config: %v", m.Name, err)
				continue
			}
			fs.add(m, f)
			keys := f.Shape().Keys("secrets")
			if previous != nil && keys[0].Named() != previous[0].Named() {
				fs.c.counts.add("keys promoted on " + m.Name)
			}
			for _, key := range previous {
				if _, kept := f.Shape().Find("secrets", key); !kept {
					fs.c.counts.add("keys retired on " + m.Name)
				}
			}
			previous = keys
		}
	}
}

func (fs *files) has(hash string) bool {
	return slices.ContainsFunc(fs.all, func(f *file) bool { return f.Hash() == hash })
}

func (fs *files) add(m *member, f *config.File) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if !fs.has(f.Hash()) {
		fs.c.counts.add("files published, distinct")
		fs.all = append(fs.all, &file{f, m.version, time.Now()})
	}
}

// requireSeen takes from the archive any file that was replaced before follow could read it.
func (fs *files) requireSeen(m *member) {
	for _, match := range publishLine.FindAllStringSubmatch(m.logs(), -1) {
		fs.mu.Lock()
		seen := fs.has(match[1])
		fs.mu.Unlock()
		if seen {
			continue
		}
		f, ok := statedir.OpenArchive(m.StateDir).Get(match[1])
		if !ok {
			fs.c.t.Fatalf("%s published %s, which is not in its archive", m.Name, match[1])
		}
		fs.add(m, f)
	}
}

// contradict reports whether a published file has given a name of source to another secret.
func (fs *files) contradict(source string) bool {
	good, err := config.Parse([]byte(source))
	fx.Must(fs.c.t, err)
	fs.mu.Lock()
	defer fs.mu.Unlock()
	for _, f := range fs.all {
		for _, class := range config.Patterns(good.Shape(), f.Shape()) {
			for _, key := range good.Shape().Keys(class) {
				if other, found := f.Shape().Find(class, key); found && key.Provider.IsStatic() && other != key {
					return true
				}
			}
		}
	}
	return false
}

func (fs *files) bootedByMember(hash string) { fs.markBooted(hash, "a member's server") }

func (fs *files) markBooted(hash, by string) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if !fs.booted[hash] {
		fs.booted[hash] = true
		fs.c.counts.add("files booted by " + by)
	}
}

// next returns a file that has had its chance to boot a member's server.
func (fs *files) next() *file {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	for _, f := range fs.all {
		if !fs.booted[f.Hash()] && (fs.last || time.Since(f.seen) > 30*time.Second) {
			return f
		}
	}
	return nil
}

// boot starts a spare on an etcd prefix of its own. It tries again after a
// failure, because the spare shares the KMS plugins and their faults.
func (fs *files) boot(ctx context.Context, spare *testenv.APIServer, path string, f *file) {
	args, err := spare.Args, statedir.WriteFile(path, f.Bytes())
	defer func() { spare.Args = args }()
	for attempt := 0; err == nil && ctx.Err() == nil; attempt++ {
		spare.Args = append(slices.Clip(args), fmt.Sprintf("--etcd-prefix=/%s-%d", f.Hash(), attempt))
		spare.Launch()
		failure := spare.WaitReady()
		spare.Kill()
		if failure == nil {
			fs.markBooted(f.Hash(), "a spare server")
			return
		}
		if fs.c.counts.add("boots of a spare server that failed"); attempt == 2 {
			err = failure
		}
	}
	if ctx.Err() == nil {
		fs.c.t.Errorf("kube-apiserver %s does not boot on %s: %v\n%s", f.version, f.Hash(), err, f.Bytes())
		<-ctx.Done()
	}
}

func (fs *files) bootAll(pause func()) {
	fs.mu.Lock()
	fs.last = true
	fs.mu.Unlock()
	for fs.next() != nil {
		pause()
	}
}
