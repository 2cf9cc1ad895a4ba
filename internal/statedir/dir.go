package statedir

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/gofrs/flock"

	"github.com/keyturn-project/keyturn/internal/store/record"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// The state directory's files.
const (
	memberFile = "member.json"
	recordFile = "state.json"
	archiveDir = "archive"
	sourcesDir = "sources"
	accessFile = "published-access.json"
	// HistoryFile has one Event on each line.
	HistoryFile = "history.jsonl"
	// ManifestCopy is the API server's manifest as it last was, for a start while that is moved away.
	ManifestCopy = "apiserver-manifest.yaml"
	lockFile     = "lock"
	// OwnPublished stands in for the published file of a daemon that has none.
	OwnPublished = "published.yaml"
)

// Dir is a state directory and a published file, held by this process alone.
type Dir struct {
	*Archive
	// ID tells a restart of this member from another daemon of the same name.
	ID string
	// Damage says what was found damaged, and set aside, when the directory was opened.
	Damage []string

	path, published string
	locks           []*flock.Flock
	record          Record
	saved           []byte
	// access is that of the published file when it was last seen.
	access *access
	// ServerUID is the user that the API server runs as, if that is known.
	ServerUID *uint32
}

// member is the content of memberFile, which is written once.
type member struct {
	Version int    `json:"version"`
	ID      string `json:"id"`
}

var memberFormat = record.Format[member]{Version: Version, Newline: true, Valid: func(m member) bool { return m.ID != "" }}

// Open locks the directory at path and the published file, creating the
// directories that they need. With no published path, the file is kept inside.
func Open(path, published string) (_ *Dir, err error) {
	if published == "" {
		published = filepath.Join(path, OwnPublished)
	}
	if published, err = Resolve(published); err != nil {
		return nil, err
	}
	d := &Dir{Archive: OpenArchive(path), path: path, published: published}
	defer func() {
		if err != nil {
			d.Close()
		}
	}()
	for _, dir := range []string{path, filepath.Join(path, archiveDir), filepath.Dir(published)} {
		if err := makeDir(dir); err != nil {
			return nil, err
		}
	}
	if err := d.lock(filepath.Join(path, lockFile), "state directory "+path); err != nil {
		return nil, err
	}
	dir, name := filepath.Split(published)
	if err := d.lock(filepath.Join(dir, "."+name+".lock"), "published file "+published); err != nil {
		return nil, err
	}
	if err := d.load(); err != nil {
		return nil, err
	}
	removeLeftovers(dir, name)
	removeLeftovers(path, "*.json")
	removeLeftovers(path, "*.yaml")
	removeLeftovers(filepath.Join(path, archiveDir), "*.yaml")
	removeLeftovers(filepath.Join(path, sourcesDir, archiveDir), "*.yaml")
	return d, nil
}

// makeDir creates a directory and its parents, durably.
func makeDir(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	parent := filepath.Dir(filepath.Clean(dir))
	if err := makeDir(parent); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return syncDir(parent)
}

func (d *Dir) lock(path, what string) error {
	lock := flock.New(path)
	held, err := lock.TryLock()
	if err != nil {
		return fmt.Errorf("cannot lock the %s: %w", what, err)
	}
	if !held {
		return fault.Errorf("another keyturn is using the %s", what).WithHint("stop it, or give this one its own --state-dir and --publish")
	}
	d.locks = append(d.locks, lock)
	return nil
}

// LockDir waits until no other caller, in any process, has locked a directory. The lock
// is on the directory itself, as a file there would belong to whoever came first.
func LockDir(ctx context.Context, dir string) (unlock func(), err error) {
	lock := flock.New(dir, flock.SetFlag(os.O_RDONLY))
	_, err = lock.TryLockContext(ctx, 50*time.Millisecond)
	return func() { _ = lock.Close() }, err
}

func (d *Dir) load() error {
	m, hasID, err := Load(memberFormat, d.File(memberFile), &d.Damage)
	if err != nil {
		return err
	}
	r, hasRecord, err := Load(recordFormat, d.File(recordFile), &d.Damage)
	if err != nil {
		return err
	}
	a, hasAccess, err := Load(accessFormat, d.File(accessFile), &d.Damage)
	if err != nil {
		return err
	}
	if hasAccess {
		d.access = &a
	}
	if !hasRecord {
		r = Record{Version: Version, Published: d.lastPublished()}
	}
	d.record, d.ID = r, m.ID
	if hasID {
		return nil
	}
	d.ID = rand.Text()
	return Store(memberFormat, d.File(memberFile), member{Version, d.ID})
}

// File returns where one of the directory's files is.
func (d *Dir) File(name string) string { return filepath.Join(d.path, name) }

// lastPublished recovers from the history what a lost record would have said.
func (d *Dir) lastPublished() string {
	for _, e := range slices.Backward(d.History()) {
		if _, ok := d.Get(e.Hash); ok && e.Kind != Approved {
			return e.Hash
		}
	}
	return ""
}

// Record returns the record as it was when the directory was opened.
func (d *Dir) Record() Record { return d.record }

// Save stores r durably, unless it is stored already.
func (d *Dir) Save(r Record) error {
	data, err := json.Marshal(r)
	if err != nil || bytes.Equal(data, d.saved) {
		return err
	}
	d.saved = nil
	if err := Store(recordFormat, d.File(recordFile), r); err != nil {
		return err
	}
	d.saved = data
	return nil
}

// Close releases the locks.
func (d *Dir) Close() {
	for _, lock := range d.locks {
		_ = lock.Close() // the kernel releases it with the process in any case
	}
}

// IsUsed reports whether a daemon has ever run on a state directory.
func IsUsed(path string) bool {
	_, err := os.Stat(filepath.Join(path, memberFile))
	return err == nil
}
