package statedir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/keyturn-project/keyturn/internal/store/record"
)

// read fails with fs.ErrNotExist if there is no file.
func read[T any](format record.Format[T], path string) (v T, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return v, err
	}
	if v, err = format.Decode(data); err != nil {
		return v, fmt.Errorf("%s %w", path, err)
	}
	return v, nil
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

// Store writes a record durably. The state directory's lock keeps other writers out.
func Store[T any](format record.Format[T], path string, v T) error {
	previous, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	data, err := format.Encode(v, previous)
	if err != nil {
		return fmt.Errorf("%s %w", path, err)
	}
	return WriteFile(path, data)
}
