package watch

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

func TestResolve(t *testing.T) {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	fx.Must(t, err)
	fx.Must(t, os.MkdirAll(dir+"/a/b", 0o700))
	fx.Must(t, os.Symlink("a/b", dir+"/link"))
	fx.Must(t, os.Symlink(dir+"/loop", dir+"/loop"))

	got := resolve(dir + "/link/../missing/file")[len(resolve(dir)):]
	if want := []string{dir + "/link", dir + "/a", dir + "/a/b", dir + "/a/missing"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if got := resolve(dir + "/loop"); got[len(got)-1] != dir+"/loop" {
		t.Errorf("a loop ends at %q", got[len(got)-1])
	}
}

func TestListsMountPoint(t *testing.T) {
	const mountinfo = `25 1 254:0 / / rw,relatime - ext4 /dev/vda rw
61 25 254:0 /host/enc.yaml /etc/my\040keys/enc.yaml ro,relatime shared:1 - ext4 /dev/vda rw
`
	for path, want := range map[string]bool{"/etc/my keys/enc.yaml": true, "/host/enc.yaml": false, "/etc/my": false} {
		if got := listsMountPoint(mountinfo, path); got != want {
			t.Errorf("%s: got %v", path, got)
		}
	}
}

// No watcher runs here, as when a pass comes before the write's event does.
func TestReadWaitsForTheWriterWithoutEvents(t *testing.T) {
	path := filepath.Join(t.TempDir(), "config")
	writer, err := os.Create(path)
	fx.Must(t, err)
	_, err = writer.WriteString("half")
	fx.Must(t, err)
	f, err := New(path)
	fx.Must(t, err)

	ctx, cancel := context.WithTimeout(t.Context(), 3*settleTime)
	defer cancel()
	if snapshot, ok := f.Read(ctx, Snapshot{}); ok {
		t.Fatalf("read %q while its writer had it open", snapshot.Data)
	}

	// A writer that never closes the file cannot hold it back for ever.
	f.seen.since = time.Now().Add(-writerPatience)
	if snapshot, _ := f.Read(t.Context(), Snapshot{}); string(snapshot.Data) != "half" {
		t.Errorf("read %q", snapshot.Data)
	}
	fx.Must(t, writer.Close())
}

func TestRenamedFileNeedsNoSettling(t *testing.T) {
	dir := t.TempDir()
	f, err := New(dir + "/config")
	fx.Must(t, err)
	notified := make(chan struct{}, 1)
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan struct{})
	go func() { defer close(done); f.Watch(ctx, func() { signal(notified) }) }()
	defer func() { cancel(); <-done }()
	<-notified

	over, end := context.WithCancel(t.Context())
	end() // so Read cannot wait
	for _, from := range []string{dir + "/new", t.TempDir() + "/new"} {
		fx.Must(t, os.WriteFile(from, []byte(from), 0o600))
		fx.Must(t, os.Rename(from, f.Path()))
		<-notified
		if snapshot, _ := f.Read(over, Snapshot{}); string(snapshot.Data) != from {
			t.Errorf("%s was not taken at once", from)
		}
	}
}

func TestPollNoticesChanges(t *testing.T) {
	f, err := New(t.TempDir() + "/config")
	fx.Must(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	notices := 0
	w := &watcher{file: f, notify: func() {
		if notices++; notices == 1 {
			fx.Must(t, os.WriteFile(f.Path(), []byte("new"), 0o600))
		} else {
			cancel()
		}
	}}
	w.poll(ctx)
	if notices != 2 {
		t.Errorf("%d notices, want one at the start and one for the write", notices)
	}
}

func TestLateRenameEventDoesNotVouchForAWriteUnderWay(t *testing.T) {
	f, err := New(t.TempDir() + "/config")
	fx.Must(t, err)
	writer, err := os.Create(f.Path())
	fx.Must(t, err)
	w := &watcher{file: f, entries: []string{f.Path()}}
	for _, part := range []string{"", "half"} {
		_, err = writer.WriteString(part)
		fx.Must(t, err)
		if w.replaced(f.Path()); f.whole.Load() != nil {
			t.Errorf("%q counts as whole", part)
		}
	}
	fx.Must(t, writer.Close())
}
