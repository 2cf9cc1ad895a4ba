package scan

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"os"
	"runtime/debug"
	"syscall"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

const (
	// sector divides the size of every database. A backup is a database followed
	// by its SHA-256, and etcd tells the two apart by that too.
	sector = 512
	// boltMagic follows the 16-byte header of a database's first page.
	boltMagic = 0xed0cdaed

	retakeHint = "copy the backup again, or use another"
)

var (
	errForeign = fault.Errorf("not an etcd snapshot").
			WithHint(`give a file from "etcdctl snapshot save", or a member's snap/db; unpack it first if it is compressed`)
	errTruncated = fault.Errorf("the file is truncated").WithHint(retakeHint)
	errCorrupt   = fault.Errorf("the file is damaged").WithHint(retakeHint)
)

// openDatabase opens an etcd database once it is known to be whole.
func openDatabase(path string) (db *bbolt.DB, err error) {
	size, err := verifyFile(path)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		// A file that cannot be read says nothing either way. The caller names it.
		err = fault.Unknown(pathErr.Err)
	}
	if err != nil {
		return nil, err
	}
	err = guard(func() (err error) {
		db, err = bbolt.Open(path, 0, &bbolt.Options{ReadOnly: true, Timeout: 200 * time.Millisecond})
		return err
	})
	if errors.Is(err, bolterrors.ErrTimeout) {
		return nil, fault.Unknown(fault.Errorf("a running etcd is using the file").
			WithHint("scan that etcd with --etcd-servers, or take a snapshot of it"))
	}
	if err != nil {
		return nil, fault.Errorf("the file is truncated or damaged: %w", err).WithHint(retakeHint)
	}
	err = guard(func() error {
		return db.View(func(tx *bbolt.Tx) error {
			if tx.Size() > size {
				return errTruncated
			}
			return nil
		})
	})
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return db, nil
}

// verifyFile returns the size of the database in the file.
func verifyFile(path string) (int64, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0) // a FIFO would block
	if err != nil {
		return 0, err
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return 0, err
	}
	var head [20]byte
	if _, err := file.ReadAt(head[:], 0); err != nil || !info.Mode().IsRegular() || binary.LittleEndian.Uint32(head[16:]) != boltMagic {
		return 0, errForeign
	}
	switch info.Size() % sector {
	case 0:
		return info.Size(), nil
	case sha256.Size:
	default:
		return 0, errTruncated
	}
	size, hash := info.Size()-sha256.Size, sha256.New()
	if _, err := io.CopyN(hash, file, size); err != nil {
		return 0, err
	}
	want, err := io.ReadAll(file)
	if err == nil && !bytes.Equal(hash.Sum(nil), want) {
		err = fault.Errorf("the file does not match its checksum, so it is truncated or damaged").WithHint(retakeHint)
	}
	return size, err
}

// guard runs code that follows offsets in a mapped file. On a bad one bbolt
// panics, or reads outside the mapping.
func guard(read func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if recover() != nil {
			err = errCorrupt
		}
	}()
	return read()
}
