package scan

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"io"
	"os"
	"runtime/debug"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// sector divides the size of every database. A backup is a database followed by
// its SHA-256, and etcd tells the two apart by that too.
const sector = 512

// ErrForeign is the error for a file that is no snapshot, and holds none.
var ErrForeign = fault.Errorf("not an etcd snapshot").
	WithHint(`give a file from "etcdctl snapshot save" or a member's snap/db, or kine's state.db, as it is or in a tar, zip, gzip, zstd, xz, bzip2 or age file`)

// Condition is how sound a snapshot's file is.
type Condition struct {
	// Checksummed is set if the file has a checksum. Without one, etcd restores
	// it only with --skip-hash-check.
	Checksummed bool `json:"checksummed"`
	// Damage is what is wrong with the file, if anything is.
	Damage string `json:"damage,omitempty"`
	// Gaps counts the places in the history where records, of objects that
	// nobody can name, may have been lost.
	Gaps int `json:"gaps,omitempty"`
	// Kine is set for kine's SQLite database, and Log if its write-ahead log was read with it.
	Kine bool `json:"kine,omitempty"`
	Log  bool `json:"log,omitempty"`
}

const (
	truncated     = "the file is truncated"
	wrongChecksum = "the file does not match its checksum, so it is truncated or damaged"
	brokenPages   = "the file has damaged pages"
)

// IsSnapshot reports whether a file that starts with head is a database that OpenSnapshot reads.
func IsSnapshot(head []byte) bool {
	_, found := pageSizeOf(head)
	return found || isKineDatabase(head)
}

func readDatabase(file, log *os.File) (*database, error) {
	head := make([]byte, len(sqliteMagic))
	if _, err := file.ReadAt(head, 0); err == nil && string(head) == sqliteMagic {
		return readKineDatabase(file, log)
	}
	return readEtcdDatabase(file)
}

// readEtcdDatabase indexes as much as is sound of an etcd database.
func readEtcdDatabase(file *os.File) (*database, error) {
	if err := unix.Flock(int(file.Fd()), unix.LOCK_SH|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
		return nil, fault.Unknown(fault.Errorf("a running etcd is using the file").
			WithHint("scan that etcd with --etcd-servers, or take a snapshot of it"))
	}
	data, err := mapFile(file)
	if data == nil {
		return nil, cmp.Or(err, ErrForeign)
	}
	db := &database{release: func() error { return unix.Munmap(data) }}
	if err := guard(func() error { return db.readEtcd(data) }); err != nil {
		return nil, errors.Join(err, db.release())
	}
	return db, nil
}

// mapFile returns nil for an empty file.
func mapFile(file *os.File) ([]byte, error) {
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil || size == 0 {
		return nil, nil //nolint:nilerr // what has no size has no database in it
	}
	data, err := unix.Mmap(int(file.Fd()), 0, int(size), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return nil, fault.Unknown(err)
	}
	return data, nil
}

func (db *database) readEtcd(data []byte) error {
	pageSize, found := pageSizeOf(data)
	if !found {
		return ErrForeign
	}
	db.pages = &pages{data[:len(data)/pageSize*pageSize], pageSize}
	db.raw = db.pages
	db.condition.Checksummed = len(data)%sector == sha256.Size

	// The checksum takes longer than all the rest.
	var verifier errgroup.Group
	var damage string
	verifier.Go(func() error {
		return guard(func() error {
			damage = verify(data)
			return nil
		})
	})
	err := guard(db.readHistory)
	db.sort()
	if err := cmp.Or(verifier.Wait(), err); err != nil {
		return err
	}
	if damage != "" || !db.condition.Checksummed {
		db.findZeroedValues()
	}
	db.condition.Damage = cmp.Or(damage, db.condition.Damage)
	return nil
}

// verify returns what the size and the checksum show to be wrong with a file.
func verify(data []byte) (damage string) {
	trailer := len(data) % sector
	if trailer == 0 {
		return ""
	}
	if trailer != sha256.Size {
		return truncated
	}
	if sum := sha256.Sum256(data[:len(data)-trailer]); !bytes.HasSuffix(data, sum[:]) {
		return wrongChecksum
	}
	return ""
}

// guard runs code that reads a mapped file, which faults if the disk fails or
// the file shrinks.
func guard(read func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if recover() != nil {
			err = fault.Unknown(fault.Errorf("the file changed, or its disk failed, while it was read").WithHint("read a copy of it"))
		}
	}()
	return read()
}
