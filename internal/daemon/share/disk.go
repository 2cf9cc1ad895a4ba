package share

import (
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// stateFile is in the state directory.
const stateFile = "share.json"

// Disk is a member's files. A read of one that is missing wraps fs.ErrNotExist,
// and each write is atomic and durable.
type Disk interface {
	ReadSource() ([]byte, error)
	// SourceStamp changes whenever the source is written, even with the same bytes.
	SourceStamp() string
	// ReplaceSource returns statedir.ErrChanged unless the source has oldHash,
	// which is empty for no file.
	ReplaceSource(data []byte, oldHash string) error
	// Writable returns why ReplaceSource is bound to fail, or nil.
	Writable() error
	// Keep stores a copy of a source for good, and Kept finds an undamaged one.
	Keep(data []byte) error
	Kept(hash string) ([]byte, bool)
	ReadState() ([]byte, error)
	WriteState([]byte) error
}

// Dir is the Disk of a real machine.
type Dir struct {
	stateDir, source string
	kept             *statedir.Archive
}

// OpenDir touches nothing.
func OpenDir(stateDir, source string) Dir {
	return Dir{stateDir, source, statedir.OpenSources(stateDir)}
}

// ReadSource implements Disk.
func (d Dir) ReadSource() ([]byte, error) { return config.ReadFile(d.source) }

// SourceStamp implements Disk.
func (d Dir) SourceStamp() string {
	var stat unix.Stat_t
	if unix.Stat(d.source, &stat) != nil {
		return ""
	}
	return fmt.Sprintf("%d@%d", stat.Ino, stat.Ctim.Nano())
}

// ReplaceSource implements Disk.
func (d Dir) ReplaceSource(data []byte, oldHash string) error {
	return statedir.ReplaceFile(d.source, data, oldHash)
}

// Writable implements Disk.
func (d Dir) Writable() error {
	const hint = "mount the source's directory, and let keyturn write in it"
	path, err := statedir.Resolve(d.source)
	if err == nil {
		err = unix.Faccessat(unix.AT_FDCWD, filepath.Dir(path), unix.W_OK, unix.AT_EACCESS)
	}
	if err != nil {
		return fault.Errorf("keyturn cannot write in the directory of %s: %w", d.source, err).WithHint(hint)
	}
	var stat unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, path, 0, 0, &stat) == nil && stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0 {
		return fault.Errorf("%s is mounted as a single file, which cannot be replaced", d.source).WithHint(hint)
	}
	return nil
}

// Keep implements Disk.
func (d Dir) Keep(data []byte) error { return d.kept.Put(data) }

// Kept implements Disk.
func (d Dir) Kept(hash string) ([]byte, bool) {
	data, err := d.kept.Read(hash)
	return data, err == nil
}

// ReadState implements Disk.
func (d Dir) ReadState() ([]byte, error) { return os.ReadFile(filepath.Join(d.stateDir, stateFile)) }

// WriteState implements Disk.
func (d Dir) WriteState(data []byte) error {
	return statedir.WriteFile(filepath.Join(d.stateDir, stateFile), data)
}
