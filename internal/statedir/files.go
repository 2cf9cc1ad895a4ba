package statedir

import (
	"context"
	"errors"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/keyturn-project/keyturn/internal/store/record"
)

// Files is the record.KV of this machine's disk. A record's name is its path, and
// its revision a checksum. The state directory's lock keeps other writers out.
type Files struct{}

// Get implements record.KV.
func (Files) Get(_ context.Context, path string) (record.Stored, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return record.Stored{Name: path}, nil
	}
	return record.Stored{Name: path, Data: data, Revision: revisionOf(data)}, err
}

// Put implements record.KV.
func (f Files) Put(ctx context.Context, path string, data []byte, revision int64) (int64, error) {
	stored, err := f.Get(ctx, path)
	if err != nil {
		return 0, err
	}
	if stored.Revision != revision {
		return 0, record.ErrConflict
	}
	return revisionOf(data), WriteFile(path, data)
}

func revisionOf(data []byte) int64 { return 1 + int64(crc32.ChecksumIEEE(data)) }

// read fails with fs.ErrNotExist if there is no file.
func read[T any](format record.Format[T], path string) (T, error) {
	v, revision, err := format.Load(context.Background(), Files{}, path)
	if err == nil && revision == 0 {
		err = &fs.PathError{Op: "open", Path: path, Err: fs.ErrNotExist}
	}
	return v, err
}

// Load reads one of the daemon's records. A newer format is an error. A damaged file
// is set aside and noted in damage, because the daemon can work out a safe state
// without it, and must not keep the API server's Pod unready.
func Load[T any](format record.Format[T], path string, damage *[]string) (v T, found bool, err error) {
	v, err = read(format, path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return v, false, nil
	case errors.Is(err, record.ErrDamaged):
		*damage = append(*damage, path+" was damaged, and has been set aside as "+filepath.Base(path)+".damaged")
		return v, false, os.Rename(path, path+".damaged")
	}
	return v, err == nil, err
}

// Store writes a record durably.
func Store[T any](format record.Format[T], path string, v T) error {
	stored, err := Files{}.Get(context.Background(), path)
	if err == nil {
		_, err = format.Replace(context.Background(), Files{}, stored, v)
	}
	return err
}
