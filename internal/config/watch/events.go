package watch

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/fsnotify/fsnotify"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"
)

const (
	// createGrace is how long a new directory entry is given to show, by a
	// write, that it is a file being filled and not one moved in from afar.
	createGrace = time.Millisecond
	// rewatchInterval repairs watches that a mount or an error has undone.
	rewatchInterval = 10 * time.Second
	// pollInterval applies when there is no inotify to be had.
	pollInterval = 500 * time.Millisecond
)

// Watch calls notify whenever the file may have changed, and once as soon as
// the watches are set. It returns when ctx is done.
func (f *File) Watch(ctx context.Context, notify func()) {
	logger := klog.FromContext(ctx)
	w := &watcher{file: f, logger: logger, entries: resolve(f.path), notify: func() {
		f.Poke()
		notify()
	}}
	w.mounted = isMountedFile(w.target())
	if w.mounted {
		logger.Info("Warning: the file is a single-file bind mount, so a new version that is renamed into place will never be seen",
			"path", f.path, "hint", "mount the directory that holds the file instead; in a Pod, use no subPath and no hostPath of type File")
	}

	var err error
	if w.inotify, err = fsnotify.NewWatcher(); err != nil {
		logger.Error(err, "Cannot watch the file, polling it instead", "path", f.path, "hint", "raise the sysctl fs.inotify.max_user_instances")
		w.poll(ctx)
		return
	}
	// fsnotify can hold its lock while it sends an error, so errors need a
	// reader that never calls it.
	lost := make(chan struct{}, 1)
	var wg sync.WaitGroup
	defer wg.Wait()
	defer func() { _ = w.inotify.Close() }()
	wg.Go(func() {
		for err := range w.inotify.Errors {
			logger.V(2).Info("File events may have been lost", "path", f.path, "err", err)
			signal(lost)
		}
	})
	w.run(ctx, lost)
}

// watcher watches every directory on the way to the file. A watch on the file
// alone would follow its inode, and miss renames and retargeted symlinks.
type watcher struct {
	file    *File
	logger  klog.Logger
	notify  func()
	inotify *fsnotify.Watcher
	mounted bool
	warned  bool

	entries []string
	watched map[string]fs.FileInfo
}

func (w *watcher) target() string { return w.entries[len(w.entries)-1] }

func (w *watcher) run(ctx context.Context, lost <-chan struct{}) {
	repair := time.NewTicker(rewatchInterval)
	defer repair.Stop()
	w.rewatch()
	w.notify()

	var previous fsnotify.Event
	var created <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-repair.C:
			w.rewatch()
		case <-lost:
			w.rewatch()
			w.notify()
		case <-created:
			w.markWhole()
			w.notify()
		case event := <-w.inotify.Events:
			event.Name = filepath.Clean(event.Name)
			// The two halves of a rename come one after the other.
			renamed := previous.Has(fsnotify.Rename) && previous.Name != event.Name
			previous = event
			switch {
			case !slices.Contains(w.entries, event.Name):
			case event.Has(fsnotify.Create) && renamed:
				w.replaced(event.Name)
				w.notify()
			case event.Has(fsnotify.Create):
				w.rewatch()
				created = time.After(createGrace)
			case event.Has(fsnotify.Remove | fsnotify.Rename):
				w.rewatch()
				w.notify()
			case event.Has(fsnotify.Write):
				created = nil
				w.file.whole.Store(nil)
				w.notify()
			case event.Name == w.target(): // a new mode or owner can make it readable
				w.notify()
			}
		}
	}
}

// replaced notes that something was renamed onto entry.
func (w *watcher) replaced(entry string) {
	if info, err := os.Lstat(entry); err != nil || entry != w.target() || !info.Mode().IsRegular() {
		w.rewatch()
	}
	w.markWhole()
}

// markWhole spares a file that has just arrived from settling. Events come
// late, so by now somebody may have begun to write it in place.
func (w *watcher) markWhole() {
	if info, err := os.Stat(w.file.path); err == nil && info.Mode().IsRegular() && info.Size() > 0 && !hasWriter(w.file.path) {
		w.file.whole.Store(&info)
	}
}

// rewatch moves the watches to where the path leads now. It looks again once
// they are set, because a change made before then sends no event.
func (w *watcher) rewatch() {
	const attempts = 10 // beyond that, the changes' own events bring us back
	w.entries = resolve(w.file.path)
	for range attempts {
		w.setWatches()
		before := w.entries
		w.entries = resolve(w.file.path)
		if slices.Equal(before, w.entries) {
			return
		}
	}
}

func (w *watcher) setWatches() {
	wanted := map[string]fs.FileInfo{}
	want := func(path string) {
		if info, err := os.Stat(path); err == nil {
			wanted[path] = info
		}
	}
	for _, entry := range w.entries {
		want(filepath.Dir(entry))
	}
	if w.mounted { // writes from the host bypass the directory that we see
		want(w.target())
	}
	for path, info := range w.watched {
		if !os.SameFile(info, wanted[path]) {
			_ = w.inotify.Remove(path) // the kernel may have dropped it already
		}
	}
	for path := range wanted {
		err := w.inotify.Add(path)
		harmless := errors.Is(err, fs.ErrNotExist) || (errors.Is(err, fs.ErrPermission) && path != filepath.Dir(w.target()))
		if err != nil && !harmless && !w.warned {
			w.warned = true
			w.logger.Error(err, "Cannot watch a directory, so changes may be seen only at the next resync", "directory", path,
				"hint", "make the directory readable, or raise the sysctl fs.inotify.max_user_watches")
		}
	}
	w.watched = wanted
}

func (w *watcher) poll(ctx context.Context) {
	last, _ := os.Stat(w.file.path) // nil stands for missing
	w.notify()
	wait.UntilWithContext(ctx, func(context.Context) {
		if info, _ := os.Stat(w.file.path); !unchanged(last, info) {
			last = info
			w.notify()
		}
	}, pollInterval)
}
