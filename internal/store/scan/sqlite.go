package scan

import (
	"bytes"
	"crypto/rand"
	"errors"
	"os"
	"strings"

	"github.com/ncruces/go-sqlite3"
	"github.com/ncruces/go-sqlite3/util/vfsutil"
	"github.com/ncruces/go-sqlite3/vfs"
	"golang.org/x/sys/unix"

	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

const (
	sqliteMagic = "SQLite format 3\x00"
	// LogSuffix makes the name of SQLite's write-ahead log from that of its database.
	LogSuffix = "-wal"
)

// isKineDatabase looks for kine's table in the schema, unless even that is still in the log.
func isKineDatabase(head []byte) bool {
	const onePage = 4096
	return bytes.HasPrefix(head, []byte(sqliteMagic)) && (bytes.Contains(head, []byte("kine")) || len(head) <= onePage)
}

// IsLog reports whether a file that starts with head is a write-ahead log of SQLite's.
func IsLog(head []byte) bool {
	return bytes.HasPrefix(head, []byte("\x37\x7f\x06\x82")) || bytes.HasPrefix(head, []byte("\x37\x7f\x06\x83"))
}

// sqliteFiles is a database and its log, which may be empty, mapped for reading only.
// As SQLite's whole file system, it leaves it no way to change or create a file.
type sqliteFiles struct{ main, log []byte }

func mapSQLite(main, log *os.File) (*sqliteFiles, error) {
	// Each connection to a database with a log holds a lock on it. A checkpoint
	// in the middle of our read would mix two states.
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	if unix.FcntlFlock(main.Fd(), unix.F_GETLK, &lock) == nil && lock.Type != unix.F_UNLCK {
		return nil, fault.Unknown(fault.Errorf("a running kine is using the file").
			WithHint(`scan that kine with --etcd-servers, or read a copy from: sqlite3 FILE ".backup COPY"`))
	}
	f := &sqliteFiles{}
	var err error
	f.main, err = mapFile(main)
	if err == nil && log != nil {
		f.log, err = mapFile(log)
	}
	if err != nil {
		return nil, errors.Join(err, f.unmap())
	}
	return f, nil
}

func (f *sqliteFiles) unmap() (err error) {
	for _, data := range [][]byte{f.main, f.log} {
		if data != nil {
			err = errors.Join(err, unix.Munmap(data))
		}
	}
	return err
}

// query calls read with a connection. Call it under guard.
func (f *sqliteFiles) query(read func(*sqlite3.Conn) error) error {
	name := rand.Text()
	vfs.Register(name, f)
	defer vfs.Unregister(name)
	conn, err := sqlite3.OpenFlags("file:main?vfs="+name, sqlite3.OPEN_READONLY|sqlite3.OPEN_URI)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	// An exclusive connection indexes the log in memory, and needs no -shm file. A
	// writable schema is SQLite's way to open a file that is shorter than its header says.
	if err := conn.Exec("PRAGMA locking_mode=EXCLUSIVE; PRAGMA writable_schema=ON; PRAGMA temp_store=MEMORY"); err != nil {
		return err
	}
	return read(conn)
}

// eachRow stops at the first row that cannot be read.
func eachRow(conn *sqlite3.Conn, sql string, each func(*sqlite3.Stmt)) error {
	stmt, _, err := conn.Prepare(sql)
	if err != nil {
		return err
	}
	for stmt.Step() {
		each(stmt)
	}
	return errors.Join(stmt.Err(), stmt.Close())
}

// Open implements vfs.VFS, as do the next three.
func (f *sqliteFiles) Open(_ string, flags vfs.OpenFlag) (vfs.File, vfs.OpenFlag, error) {
	switch {
	case flags&vfs.OPEN_MAIN_DB != 0:
		return readOnlyFile{new(vfsutil.SliceFile(f.main))}, flags, nil
	case flags&vfs.OPEN_WAL != 0:
		return readOnlyFile{new(vfsutil.SliceFile(f.log))}, flags, nil
	}
	return nil, flags, sqlite3.CANTOPEN
}

func (f *sqliteFiles) Access(name string, _ vfs.AccessFlag) (bool, error) {
	return strings.HasSuffix(name, LogSuffix) && len(f.log) > 0, nil
}

func (*sqliteFiles) Delete(string, bool) error                { return nil }
func (*sqliteFiles) FullPathname(name string) (string, error) { return name, nil }

type readOnlyFile struct{ vfs.File }

func (readOnlyFile) WriteAt([]byte, int64) (int, error) { return 0, sqlite3.READONLY }
func (readOnlyFile) Truncate(int64) error               { return sqlite3.READONLY }
func (readOnlyFile) Lock(vfs.LockLevel) error           { return nil }
func (readOnlyFile) Unlock(vfs.LockLevel) error         { return nil }
