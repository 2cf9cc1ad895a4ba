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
	WithHint(`give a file from "etcdctl snapshot save" or a member's snap/db, as it is or in a tar, zip, gzip, zstd, xz, bzip2 or age file`)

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
}

const (
	truncated     = "the file is truncated"
	wrongChecksum = "the file does not match its checksum, so it is truncated or damaged"
	brokenPages   = "the file has damaged pages"
)

// IsSnapshot reports whether a file that starts with head is a database that OpenSnapshot reads.
func IsSnapshot(head []byte) bool {
	_, found := pageSizeOf(head)
	return found
}

// readEtcdDatabase indexes as much as is sound of an etcd database.
func readEtcdDatabase(file *os.File) (*database, error) {
	if err := unix.Flock(int(file.Fd()), unix.LOCK_SH|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
		return nil, fault.Unknown(fault.Errorf("a running etcd is using the file").
			WithHint("scan that etcd with --etcd-servers, or take a snapshot of it"))
	}
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil || size == 0 {
		return nil, ErrForeign
	}
	data, err := unix.Mmap(int(file.Fd()), 0, int(size), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return nil, fault.Unknown(err)
	}
	db := &database{release: func() error { return unix.Munmap(data) }}
	if err := guard(func() error { return db.readEtcd(file, data) }); err != nil {
		return nil, errors.Join(err, db.release())
	}
	return db, nil
}

func (db *database) readEtcd(file *os.File, data []byte) error {
	pageSize, found := pageSizeOf(data)
	if !found {
		return ErrForeign
	}
	db.pages = &pages{data[:len(data)/pageSize*pageSize], pageSize}
	db.condition.Checksummed = len(data)%sector == sha256.Size

	var verifier errgroup.Group
	var damage string
	verifier.Go(func() (err error) {
		damage, err = verify(file, int64(len(data)))
		return err
	})
	err := db.readHistory()
	if err := verifier.Wait(); err != nil {
		return fault.Unknown(err)
	}
	if damage != "" || !db.condition.Checksummed {
		db.findZeroedValues()
	}
	db.condition.Damage = cmp.Or(damage, db.condition.Damage)
	return err
}

// verify returns what the size and the checksum show to be wrong with a file.
func verify(file io.ReaderAt, size int64) (damage string, err error) {
	switch size % sector {
	case 0:
		return "", nil
	case sha256.Size:
	default:
		return truncated, nil
	}
	hash, want := sha256.New(), make([]byte, sha256.Size)
	if _, err := io.Copy(hash, io.NewSectionReader(file, 0, size-sha256.Size)); err != nil {
		return "", err
	}
	if _, err := file.ReadAt(want, size-sha256.Size); err != nil {
		return "", err
	}
	if !bytes.Equal(hash.Sum(nil), want) {
		return wrongChecksum, nil
	}
	return "", nil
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
