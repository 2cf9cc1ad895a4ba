package scan

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ncruces/go-sqlite3"

	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// kine keeps every revision of every key as a row of one table, with the revision for
// its id. A row also has the value that it replaced, so that outlives any compaction.
const (
	kineRows = "SELECT id, name, created, deleted, prev_revision, value, old_value FROM kine ORDER BY id "
	// kineCompactionKey has the revision of the last compaction for its prev_revision.
	kineCompactionKey = "compact_rev_key"
)

// readKineDatabase reads as much as is sound of kine's SQLite database into memory. log may be nil.
func readKineDatabase(file, log *os.File) (*database, error) {
	files, err := mapSQLite(file, log)
	if err != nil {
		return nil, err
	}
	pages := &kinePages{sqliteFiles: files, live: map[revision]bool{}}
	db := &database{raw: pages, release: files.unmap, condition: Condition{Kine: true, Log: len(files.log) > 0}}
	pages.db = db
	err = guard(func() error {
		return files.query(func(conn *sqlite3.Conn) error { return db.readKine(conn, pages) })
	})
	if errors.Is(err, sqlite3.CORRUPT) || errors.Is(err, sqlite3.NOTADB) {
		err = fault.Errorf("its first pages are damaged: %w", err).WithHint(`copy the backup again, or use another; if there is none, try ".recover" in sqlite3`)
	}
	if err != nil {
		return nil, errors.Join(err, db.release())
	}
	db.sort()
	db.changes = slices.CompactFunc(db.changes, func(a, b change) bool { return a.compare(b.key, b.revision) == 0 })
	return db, nil
}

func (db *database) readKine(conn *sqlite3.Conn, pages *kinePages) error {
	found := false
	err := eachRow(conn, "SELECT 1 FROM sqlite_schema WHERE name = 'kine' AND type = 'table' AND rootpage > 0", func(*sqlite3.Stmt) { found = true })
	if err != nil {
		return err
	}
	if !found {
		return ErrForeign
	}
	sound := false
	err = eachRow(conn, "PRAGMA quick_check(1)", func(row *sqlite3.Stmt) { sound = row.ColumnText(0) == "ok" })
	if err != nil || !sound {
		db.condition.Damage = brokenPages
	}
	_ = eachRow(conn, "PRAGMA freelist_count", func(row *sqlite3.Stmt) { pages.free = row.ColumnInt64(0) })

	seen := map[int64]bool{}
	add := func(row *sqlite3.Stmt) {
		c := change{revision: row.ColumnInt64(0), key: row.ColumnText(1), deleted: row.ColumnBool(3)}
		created, previous := row.ColumnBool(2), row.ColumnInt64(4)
		if c.key == kineCompactionKey {
			db.compacted = max(db.compacted, previous)
			return
		}
		if !created && previous > 0 && !seen[previous] {
			db.changes = append(db.changes, change{key: c.key, revision: previous, value: row.ColumnBlob(6, nil)})
		}
		if !c.deleted {
			c.value = row.ColumnBlob(5, nil)
		}
		db.changes = append(db.changes, c)
		seen[c.revision], pages.live[revision{c.key, previous}] = true, true
	}
	switch err := eachRow(conn, kineRows+"ASC", add); {
	case errors.Is(err, sqlite3.CORRUPT):
		_ = eachRow(conn, kineRows+"DESC", add) // up to the damage, from the other side
		db.condition.Damage, db.condition.Gaps = brokenPages, 1
		db.doubtBefore = math.MaxInt64
	case err != nil:
		return fmt.Errorf("reading kine's table: %w", err)
	}
	return nil
}

// copyKine saves kine's database, with all that its log has, as the one file at path, which
// must be empty. Unless it is nil, edit returns what a row is to hold, and false to leave it out.
func (s *Snapshot) copyKine(path string, edit func(key string, value []byte) ([]byte, bool)) error {
	pages, ok := s.raw.(*kinePages)
	if !ok {
		return errors.New("the snapshot is not kine's")
	}
	path, err := filepath.Abs(path) // so that it is not taken for a URI
	if err != nil {
		return err
	}
	err = guard(func() error {
		return pages.query(func(conn *sqlite3.Conn) error { return conn.Backup("main", path) })
	})
	if err != nil || edit == nil {
		return err
	}
	statements := []string{"BEGIN"}
	for _, c := range s.changes {
		switch value, keep := edit(c.key, c.value); {
		case !keep:
			statements = append(statements, fmt.Sprintf("DELETE FROM kine WHERE id = %d", c.revision))
		case !bytes.Equal(value, c.value):
			statements = append(statements, fmt.Sprintf("UPDATE kine SET value = x'%x' WHERE id = %d", value, c.revision))
		}
	}
	conn, err := sqlite3.OpenFlags(path, sqlite3.OPEN_READWRITE)
	if err != nil {
		return err
	}
	return errors.Join(conn.Exec(strings.Join(append(statements, "COMMIT"), ";")), conn.Close())
}
