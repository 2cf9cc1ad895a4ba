package reloader_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/reloader"
)

// Each edit makes dir/etc/config.yaml hold content, for the nth time. With no
// resync, only an event can bring it to the reloader.
func TestEveryKindOfEditIsNoticed(t *testing.T) {
	const source = "/etc/config.yaml"
	rename := func(t *testing.T, from, to string) { t.Helper(); fx.Must(t, os.Rename(from, to)) }
	relink := func(t *testing.T, target, link string) {
		t.Helper()
		fx.Must(t, os.MkdirAll(filepath.Dir(link), 0o700))
		fx.Must(t, os.Symlink(target, link+"_tmp"))
		rename(t, link+"_tmp", link)
	}
	edits := map[string]func(t *testing.T, dir, content string, n int){
		"write in place": func(t *testing.T, dir, content string, _ int) { write(t, dir+source, content) },
		"rename": func(t *testing.T, dir, content string, _ int) {
			write(t, dir+"/etc/new", content)
			rename(t, dir+"/etc/new", dir+source)
		},
		"rename from elsewhere": func(t *testing.T, dir, content string, _ int) {
			fx.Must(t, os.MkdirAll(dir+"/etc", 0o700))
			write(t, dir+"/tmp/new", content)
			rename(t, dir+"/tmp/new", dir+source)
		},
		"rename while the old file is open": func(t *testing.T, dir, content string, _ int) {
			if old, err := os.Open(dir + source); err == nil {
				t.Cleanup(func() { _ = old.Close() })
			}
			write(t, dir+"/etc/new", content)
			rename(t, dir+"/etc/new", dir+source)
		},
		"editor save": func(t *testing.T, dir, content string, _ int) {
			_ = os.Rename(dir+source, dir+source+"~")
			write(t, dir+source, content)
			fx.Must(t, os.Chmod(dir+source, 0o600))
			_ = os.Remove(dir + source + "~")
		},
		"delete and recreate": func(t *testing.T, dir, content string, _ int) {
			_ = os.Remove(dir + source)
			time.Sleep(150 * time.Millisecond) // long enough to be reported missing
			write(t, dir+source, content)
		},
		"kubelet's ..data swap": func(t *testing.T, dir, content string, n int) {
			write(t, fmt.Sprintf("%s/etc/..%d/config.yaml", dir, n), content)
			relink(t, fmt.Sprint("..", n), dir+"/etc/..data")
			_ = os.Symlink("..data/config.yaml", dir+source)
			fx.Must(t, os.RemoveAll(fmt.Sprintf("%s/etc/..%d", dir, n-1)))
		},
		"retargeted symlink": func(t *testing.T, dir, content string, n int) {
			write(t, fmt.Sprintf("%s/store/%d/file", dir, n), content)
			relink(t, fmt.Sprintf("%s/store/%d/file", dir, n), dir+source)
		},
		"symlink removed and made again": func(t *testing.T, dir, content string, n int) {
			write(t, fmt.Sprintf("%s/etc/%d", dir, n), content)
			_ = os.Remove(dir + source)
			fx.Must(t, os.Symlink(fmt.Sprint(n), dir+source))
		},
		"change behind a symlink": func(t *testing.T, dir, content string, n int) {
			if n%2 == 0 {
				write(t, dir+"/store/file", content)
			} else {
				write(t, dir+"/store/new", content)
				rename(t, dir+"/store/new", dir+"/store/file")
			}
			if n == 0 {
				relink(t, "../store/file", dir+source)
			}
		},
		"parent renamed": func(t *testing.T, dir, content string, n int) {
			write(t, dir+"/next/config.yaml", content)
			_ = os.Rename(dir+"/etc", fmt.Sprint(dir, "/old", n))
			rename(t, dir+"/next", dir+"/etc")
		},
		"grandparent renamed": func(t *testing.T, dir, content string, n int) {
			write(t, dir+".next"+source, content)
			_ = os.Rename(dir, fmt.Sprint(dir, ".old", n))
			rename(t, dir+".next", dir)
		},
		"parents deleted and recreated": func(t *testing.T, dir, content string, _ int) {
			fx.Must(t, os.RemoveAll(dir))
			write(t, dir+source, content)
		},
	}
	t.Parallel()
	for name, edit := range edits {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir() + "/root"
			h := start(t, reloader.Config{Path: dir + source}, "")
			h.awaitPass("")
			for n := range 4 {
				edit(t, dir, version(n), n)
				h.awaitLive(version(n))
			}
			// The watches have followed the path to wherever it now leads.
			write(t, dir+source, version(9))
			h.awaitLive(version(9))
		})
	}
}

func TestHalfWrittenFileNeverReachesTheGate(t *testing.T) {
	t.Parallel()
	for name, recreate := range map[string]bool{"truncated": false, "recreated": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// The first half is valid on its own, and lacks the key in use.
			whole := fx.File(fx.Static("aesgcm", "key1"), fx.Static("aesgcm", "key0"))
			half := fx.File(fx.Static("aesgcm", "key1"))
			h := start(t, reloader.Config{
				ResyncInterval: 5 * time.Millisecond,
				Gate: gateFunc(func(_ context.Context, pass reloader.Pass) (reloader.Step, error) {
					if pass.SourceHash != "" && pass.SourceHash != hash(version(0)) && pass.SourceHash != hash(whole) {
						t.Errorf("the gate was shown part of a file: %+v", pass)
					}
					return reloader.Step{Config: pass.Source}, nil
				}),
			}, version(0))
			h.awaitLive(version(0))

			if recreate {
				fx.Must(t, os.Remove(h.path))
			}
			file, err := os.Create(h.path)
			fx.Must(t, err)
			for _, part := range []string{half, strings.TrimPrefix(whole, half)} {
				h.reload() // the gate is still served meanwhile
				time.Sleep(quiet / 2)
				_, err = file.WriteString(part)
				fx.Must(t, err)
			}
			fx.Must(t, file.Close())
			h.awaitLive(whole)
		})
	}
}

func TestNeighboursCauseNoPass(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	h := start(t, reloader.Config{
		Path: dir + "/config.yaml",
		OnPass: func(reloader.Result) {
			write(t, dir+"/published.tmp", version(0))
			fx.Must(t, os.Rename(dir+"/published.tmp", dir+"/config.yaml.published"))
			fx.Must(t, os.Chmod(dir, 0o700))
		},
	}, version(0))
	h.awaitLive(version(0))
	time.Sleep(quiet)
	if n := len(h.passes()); n > 2 { // a slow start can take two
		t.Errorf("%d passes", n)
	}
}

func TestResyncFindsAChangeThatSendsNoEvent(t *testing.T) {
	t.Parallel()
	h := start(t, reloader.Config{ResyncInterval: 20 * time.Millisecond}, version(0))
	link := t.TempDir() + "/link"
	fx.Must(t, os.Link(h.path, link))
	h.awaitLive(version(0))
	write(t, link, version(1))
	h.awaitLive(version(1))
}

func TestRelativePath(t *testing.T) {
	t.Chdir(t.TempDir())
	h := start(t, reloader.Config{Path: "config.yaml"}, version(0))
	h.awaitLive(version(0))
	h.put(version(1))
	h.awaitLive(version(1))
}
