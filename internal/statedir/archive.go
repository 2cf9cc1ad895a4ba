package statedir

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
)

// Archive holds every file that has been at the published path, named by its
// hash, because etcd backups outlive keys. Only Bury deletes from it.
// It is safe for concurrent use, and for reading beside a running daemon.
type Archive struct {
	dir string

	mu    sync.Mutex
	files map[string]*config.File // those that have been read, and parse

	used usedKeys
}

// OpenArchive returns the archive of a state directory.
func OpenArchive(stateDir string) *Archive {
	return &Archive{dir: stateDir, files: map[string]*config.File{}}
}

// OpenSources returns the copies that sharing keeps, apart from the published
// files: each generation, and each source that it has replaced.
func OpenSources(stateDir string) *Archive { return OpenArchive(filepath.Join(stateDir, sourcesDir)) }

// Path returns where the file with this hash is, or would be.
func (a *Archive) Path(hash string) string {
	return filepath.Join(a.dir, archiveDir, filepath.Base(strings.TrimPrefix(hash, "sha256:"))+".yaml")
}

// Lock is held while the archive's keys are read and sealed, and while a destroyed key's
// records are deleted. Otherwise a key that was read just before its destruction would be sealed again.
func (a *Archive) Lock(ctx context.Context) (unlock func(), err error) {
	return LockDir(ctx, filepath.Join(a.dir, archiveDir))
}

// Put stores data durably, mending a damaged copy.
func (a *Archive) Put(data []byte) error {
	hash := config.Hash(data)
	if _, err := a.Read(hash); err == nil {
		return nil
	}
	if err := makeDir(filepath.Join(a.dir, archiveDir)); err != nil {
		return err
	}
	return a.write(hash, data)
}

// Read returns the bytes that were archived under a hash.
func (a *Archive) Read(hash string) ([]byte, error) {
	data, err := config.ReadFile(a.Path(hash))
	if err == nil && config.Hash(data) != hash {
		return nil, fmt.Errorf("%s is damaged: its content does not have the hash in its name", a.Path(hash))
	}
	return data, err
}

// Get returns an archived config.
func (a *Archive) Get(hash string) (*config.File, bool) {
	if _, err := os.Stat(a.tombstonePath(hash)); err == nil {
		a.forget(func(cached string) bool { return cached == hash }) // another process has buried it
	}
	f, err := a.load(hash)
	return f, err == nil
}

func (a *Archive) forget(gone func(hash string) bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	maps.DeleteFunc(a.files, func(hash string, _ *config.File) bool { return gone(hash) })
}

func (a *Archive) load(hash string) (*config.File, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if f, ok := a.files[hash]; ok {
		return f, nil
	}
	data, err := a.Read(hash)
	if err != nil {
		return nil, err
	}
	f, err := config.Parse(data)
	if err != nil {
		return nil, err
	}
	a.files[hash] = f
	return f, nil
}

// Item is a file in the archive.
type Item struct {
	Hash     string
	Archived time.Time
	// File is nil for one that is damaged, or that never was a config.
	File *config.File
}

// shape has only a hash if the item is not a config.
func (i Item) shape() config.Shape {
	if i.File == nil {
		return config.Shape{Hash: i.Hash}
	}
	return i.File.Shape()
}

// List returns the archive's files, oldest first.
func (a *Archive) List() ([]Item, error) {
	hashes, err := a.current()
	if err != nil {
		return nil, err
	}
	var items []Item
	for _, hash := range hashes {
		if info, err := os.Lstat(a.Path(hash)); err == nil {
			f, _ := a.load(hash)
			items = append(items, Item{hash, info.ModTime(), f})
		}
	}
	slices.SortStableFunc(items, func(a, b Item) int { return a.Archived.Compare(b.Archived) })
	return items, nil
}

// current returns the hashes of the archive's files, and forgets all others.
func (a *Archive) current() ([]string, error) {
	hashes, err := a.hashes(".yaml")
	if err == nil {
		a.forget(func(hash string) bool {
			_, found := slices.BinarySearch(hashes, hash)
			return !found
		})
	}
	return hashes, err
}

// hashes returns, sorted, those that name a file with this suffix.
func (a *Archive) hashes(suffix string) ([]string, error) {
	entries, err := os.ReadDir(filepath.Join(a.dir, archiveDir))
	var hashes []string
	for _, e := range entries {
		if digits, ok := strings.CutSuffix(e.Name(), suffix); ok && len(digits) == 64 {
			hashes = append(hashes, "sha256:"+digits)
		}
	}
	return hashes, err
}

// Files returns the archived configs, newest first.
func (a *Archive) Files() []*config.File {
	items, _ := a.List() // Put reports what is wrong with the directory
	var files []*config.File
	for _, item := range slices.Backward(items) {
		if item.File != nil {
			files = append(files, item.File)
		}
	}
	return files
}

// Verify reads every archived file again, and returns the paths of those whose
// content is not what was archived. One that this process read while it was
// whole is written again instead.
func (a *Archive) Verify() (damaged []string) {
	hashes, _ := a.current() // Put reports what is wrong with the directory
	for _, hash := range hashes {
		if _, err := a.Read(hash); err == nil {
			continue
		}
		if _, err := os.Stat(a.Path(hash)); errors.Is(err, fs.ErrNotExist) {
			continue // another process has just buried it
		}
		if f, ok := a.Get(hash); !ok || a.Put(f.Bytes()) != nil {
			damaged = append(damaged, a.Path(hash))
		}
	}
	return damaged
}
