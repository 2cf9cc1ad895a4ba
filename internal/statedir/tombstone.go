package statedir

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/store/record"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

const (
	tombstoneSuffix  = ".destroyed.json"
	tombstoneVersion = 1
)

// Tombstone stands in for an archived file that held a destroyed key. It has no
// secret, and keeps the names in that file from being used again.
type Tombstone struct {
	Version int `json:"version"`
	// Shape has no rules if the file was not a config.
	Shape     config.Shape `json:"shape"`
	Archived  time.Time    `json:"archived"`
	Destroyed time.Time    `json:"destroyed"`
	Key       config.Key   `json:"key"`
	// Rest is the hash of the archived file that keeps this one's other keys, if
	// no other file had them.
	Rest string `json:"rest,omitempty"`
	// Earlier is set if the file was destroyed before, and had come back.
	Earlier []Destruction `json:"earlier,omitempty"`
}

var tombstoneFormat = record.Format[Tombstone]{
	Version: tombstoneVersion, Indent: true, Newline: true, Valid: func(t Tombstone) bool { return plan.WellFormed(t.Shape) },
}

// Destruction is the erasing of one key.
type Destruction struct {
	Time time.Time  `json:"time"`
	Key  config.Key `json:"key"`
}

func (t Tombstone) destructions() []Destruction {
	return append(slices.Clip(t.Earlier), Destruction{t.Destroyed, t.Key})
}

func (a *Archive) tombstonePath(hash string) string {
	return strings.TrimSuffix(a.Path(hash), ".yaml") + tombstoneSuffix
}

// Bury replaces an archived file by a tombstone, and by rest unless that is nil.
// After a crash the file is still there, or both of those are.
func (a *Archive) Bury(item Item, key config.Key, rest []byte, now time.Time) error {
	t := Tombstone{Version: tombstoneVersion, Shape: item.shape(), Archived: item.Archived.UTC(), Destroyed: now.UTC(), Key: key}
	if earlier, err := a.tombstone(item.Hash); err == nil {
		t.Earlier = earlier.destructions()
	}
	if rest != nil {
		t.Rest = config.Hash(rest)
		if err := errors.Join(a.Put(rest), a.handOver(a.Path(t.Rest), item.Archived)); err != nil {
			return err
		}
	}
	path := a.tombstonePath(item.Hash)
	if err := errors.Join(Store(tombstoneFormat, path, t), a.handOver(path, now)); err != nil {
		return err
	}
	if err := os.Remove(a.Path(item.Hash)); err != nil {
		return err
	}
	return syncDir(filepath.Dir(path))
}

// handOver dates a file, and gives it to the archive's owner: root may be at work
// in the directory of a daemon that is not root.
func (a *Archive) handOver(path string, modified time.Time) error {
	dir, err := os.Stat(filepath.Dir(path))
	if err != nil {
		return err
	}
	owner := dir.Sys().(*syscall.Stat_t)
	if os.Geteuid() == 0 {
		err = os.Chown(path, int(owner.Uid), int(owner.Gid))
	}
	return errors.Join(err, os.Chtimes(path, modified, modified))
}

func (a *Archive) tombstone(hash string) (Tombstone, error) {
	path := a.tombstonePath(hash)
	t, err := read(tombstoneFormat, path)
	if errors.Is(err, record.ErrDamaged) || (err == nil && t.Shape.Hash != hash) {
		return Tombstone{}, fault.Errorf("%s is damaged", path).WithHint("copy it from a backup, or delete it; it holds no key, but without it keyturn forgets the names in that config, and that a key of it was destroyed")
	}
	return t, err
}

// Tombstones returns those whose file has not been archived again. With an error,
// it still returns the ones that could be read.
func (a *Archive) Tombstones() ([]Tombstone, error) {
	tombstones, err := a.allTombstones()
	return slices.DeleteFunc(tombstones, a.isArchivedAgain), err
}

func (a *Archive) isArchivedAgain(t Tombstone) bool {
	_, err := os.Stat(a.Path(t.Shape.Hash))
	return !errors.Is(err, fs.ErrNotExist)
}

func (a *Archive) allTombstones() ([]Tombstone, error) {
	hashes, err := a.hashes(tombstoneSuffix)
	var tombstones []Tombstone
	for _, hash := range hashes {
		t, readErr := a.tombstone(hash)
		err = errors.Join(err, readErr)
		if readErr == nil {
			tombstones = append(tombstones, t)
		}
	}
	return tombstones, err
}

// Shape returns that of an archived config, even if it has been destroyed.
func (a *Archive) Shape(hash string) (config.Shape, bool) {
	if f, ok := a.Get(hash); ok {
		return f.Shape(), true
	}
	t, _ := a.tombstone(hash)
	return t.Shape, len(t.Shape.Rules) > 0
}
