package statedir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"

	"github.com/google/renameio/v2"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// WriteFile replaces the file at path, or the one that a symlink there leads
// to, so that a reader or a crash finds the old content or the new and nothing
// else. A new file gets mode 0600; an existing one keeps its owner and mode.
func WriteFile(path string, data []byte) error {
	return writeFile(path, data, writeOptions{})
}

// ErrChanged means that someone else has written a file since it was read.
var ErrChanged = errors.New("the file has just been changed")

// ReplaceFile is WriteFile for a config that others write too. It returns
// ErrChanged unless, just before the rename, the file has oldHash, which is
// empty for no file. A file that everyone could read gets mode 0600.
func ReplaceFile(path string, data []byte, oldHash string) error {
	unchanged := func() error {
		old, err := config.ReadFile(path)
		var hash string
		if err == nil {
			hash = config.Hash(old)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if hash != oldHash {
			return ErrChanged
		}
		return nil
	}
	return writeFile(path, data, writeOptions{tighten: true, beforeRename: unchanged})
}

type writeOptions struct {
	// ifNew, if set, is the owner and mode for a file that does not exist yet.
	ifNew *access
	// tighten gives mode 0600 to a file that everyone could read.
	tighten bool
	// beforeRename, if set, may call the write off at the last moment.
	beforeRename func() error
}

func writeFile(path string, data []byte, opts writeOptions) error {
	path, err := Resolve(path)
	if err != nil {
		return err
	}
	dir := filepath.Dir(path)
	pending, err := renameio.NewPendingFile(path, renameio.WithTempDir(dir), renameio.WithStaticPermissions(0o600))
	if err != nil {
		return err
	}
	defer func() { _ = pending.Cleanup() }()
	if _, err := pending.Write(data); err != nil {
		return err
	}
	if err := inherit(pending.File, path, opts); err != nil {
		return err
	}
	// Syncing is slow, so it comes first, and leaves little time between the check and the rename.
	if err := pending.Sync(); err != nil {
		return err
	}
	if opts.beforeRename != nil {
		if err := opts.beforeRename(); err != nil {
			return err
		}
	}
	if err := pending.CloseAtomicallyReplace(); err != nil {
		if errors.Is(err, syscall.EBUSY) {
			return fault.Wrap(err).WithHint("%s is mounted as a single file, which cannot be replaced; mount its directory instead", path)
		}
		return err
	}
	return syncDir(dir)
}

// inherit gives f the owner and mode of the file at path, or else opts.ifNew.
func inherit(f *os.File, path string, opts writeOptions) error {
	a := opts.ifNew
	switch old, err := os.Stat(path); {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return err
	case !old.Mode().IsRegular():
		return fmt.Errorf("%s is not a regular file", path)
	default:
		a = new(accessOf(old))
	}
	if a == nil {
		return nil
	}
	if err := f.Chown(int(a.UID), int(a.GID)); err != nil {
		return fmt.Errorf("cannot keep the owner of %s: %w", path, err)
	}
	if opts.tighten && a.worldReadable() {
		return nil // f was made with mode 0600
	}
	return f.Chmod(a.Mode.Perm())
}

func syncDir(dir string) error {
	d, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(d.Sync(), d.Close())
}

// Resolve returns the absolute path that path leads to through any symlinks,
// even if nothing is there yet.
func Resolve(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	resolved, err := filepath.EvalSymlinks(path)
	if !errors.Is(err, fs.ErrNotExist) {
		return resolved, err
	}
	dir, err := Resolve(filepath.Dir(path))
	if err != nil {
		return "", err
	}
	path = filepath.Join(dir, filepath.Base(path))
	target, err := os.Readlink(path)
	if err != nil {
		return path, nil //nolint:nilerr // not a dangling link, just absent
	}
	if !filepath.IsAbs(target) {
		target = filepath.Join(dir, target)
	}
	return Resolve(target)
}

// RemoveLeftoversOf deletes what a crash in WriteFile left beside one file.
func RemoveLeftoversOf(path string) {
	if path, err := Resolve(path); err == nil {
		removeLeftovers(filepath.Split(path))
	}
}

// removeLeftovers deletes the temporary files, keys and all, that a crash in
// WriteFile left in dir for files of that name, which may start with "*".
func removeLeftovers(dir, name string) {
	// renameio adds a dot in front and a random 63-bit number behind.
	leftover := regexp.MustCompile(`^\.` + strings.Replace(regexp.QuoteMeta(name), `\*`, ".*", 1) + `\d{13,19}$`)
	entries, _ := os.ReadDir(dir)
	for _, e := range entries {
		if leftover.MatchString(e.Name()) {
			_ = os.Remove(filepath.Join(dir, e.Name()))
		}
	}
}

// SameFile reports whether two paths lead to one file, or would if it existed.
func SameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	if errA == nil && errB == nil {
		return os.SameFile(infoA, infoB)
	}
	a, errA = Resolve(a)
	b, errB = Resolve(b)
	return errA == nil && errB == nil && a == b
}
