// Package watch follows one config file through renames, symlinks and in-place
// writes, and reads it only when it is whole. That matters because a
// truncated config is often a valid one, with fewer keys.
package watch

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
)

const (
	// settleTime is how long a file that was written in place, or removed, must
	// stay as it is.
	settleTime = 100 * time.Millisecond
	// writerPatience replaces settleTime while the writer has the file open.
	writerPatience = 10 * time.Second
	// longAgo is an age that even the coarsest timestamps cannot give a file
	// that has just been written.
	longAgo = 3 * time.Second
)

// Snapshot is the outcome of reading the file: Data and Hash, or Err.
type Snapshot struct {
	Data []byte
	Hash string
	Err  error
}

// Same reports whether two snapshots have one content, or one error.
func (s Snapshot) Same(other Snapshot) bool {
	if s.Err != nil && other.Err != nil {
		return s.Err.Error() == other.Err.Error()
	}
	return s.Err == nil && other.Err == nil && s.Hash == other.Hash
}

// File is a path to follow. Read and AwaitChange are for one goroutine at a time.
type File struct {
	path  string
	poked chan struct{}
	// whole is the last version that came by a rename, or otherwise complete.
	whole atomic.Pointer[fs.FileInfo]

	// seen is the version that is being left to settle.
	seen struct {
		snapshot Snapshot
		info     fs.FileInfo
		since    time.Time
	}
}

// New returns a File for a path that need not exist yet.
func New(path string) (*File, error) {
	if !filepath.IsAbs(path) {
		dir, err := os.Getwd()
		if err != nil {
			return nil, err
		}
		path = dir + "/" + path // filepath.Abs would get "symlink/.." wrong
	}
	return &File{path: path, poked: make(chan struct{}, 1)}, nil
}

// Path returns the absolute path.
func (f *File) Path() string { return f.path }

// Poke makes a waiting Read or AwaitChange look at the file again.
func (f *File) Poke() { signal(f.poked) }

// Read returns the file at once if it is the same as known or came whole, and
// otherwise when it has settled. It returns false if ctx ends before that.
func (f *File) Read(ctx context.Context, known Snapshot) (Snapshot, bool) {
	for {
		select {
		case <-f.poked:
		default:
		}
		before, _ := os.Stat(f.path) // nil stands for missing; ReadFile words the error
		var snapshot Snapshot
		snapshot.Data, snapshot.Err = config.ReadFile(f.path)
		if snapshot.Err == nil {
			snapshot.Hash = config.Hash(snapshot.Data)
		}
		if snapshot.Same(known) {
			f.seen.since = time.Time{}
			return snapshot, true
		}
		wait := f.unsettled(snapshot, before)
		if wait <= 0 {
			if after, _ := os.Stat(f.path); unchanged(before, after) {
				return snapshot, true
			}
		}
		select {
		case <-ctx.Done():
			return Snapshot{}, false
		case <-f.poked:
		case <-time.After(wait):
		}
	}
}

// unsettled returns how long to leave a new version before looking again, or
// zero if it may be used.
func (f *File) unsettled(snapshot Snapshot, info fs.FileInfo) time.Duration {
	if whole := f.whole.Load(); whole != nil && unchanged(*whole, info) {
		return 0
	}
	if f.seen.since.IsZero() || !snapshot.Same(f.seen.snapshot) || !unchanged(f.seen.info, info) {
		f.seen.snapshot = Snapshot{Hash: snapshot.Hash, Err: snapshot.Err}
		f.seen.info = info
		f.seen.since = time.Now()
	}
	quiet := time.Since(f.seen.since)
	old := info != nil && time.Since(info.ModTime()) > longAgo
	switch {
	case quiet < settleTime && !old:
		return settleTime - quiet
	case quiet < writerPatience && snapshot.Err == nil && hasWriter(f.path):
		return settleTime
	}
	return 0
}

// AwaitChange returns true once the file has settled on something other than
// known, and false if ctx ends first. It looks only when it is poked.
func (f *File) AwaitChange(ctx context.Context, known Snapshot) bool {
	for {
		select {
		case <-ctx.Done():
			return false
		case <-f.poked:
		}
		if snapshot, ok := f.Read(ctx, known); ok && !snapshot.Same(known) {
			return true
		}
	}
}

// unchanged reports whether two results of Stat show one version of one file.
func unchanged(a, b fs.FileInfo) bool {
	if a == nil || b == nil {
		return a == nil && b == nil
	}
	return os.SameFile(a, b) && a.Size() == b.Size() && a.ModTime().Equal(b.ModTime())
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
