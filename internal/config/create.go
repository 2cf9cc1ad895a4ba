package config

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// Create is CreateFile for f.
func (f *File) Create(path string) error { return CreateFile(path, f.Bytes()) }

// CreateFile saves data as a new file with mode 0600, making its directory if need be.
// The file appears whole or not at all, and is on disk on return. If
// anything is at path, even a dangling link, the error wraps fs.ErrExist.
func CreateFile(path string, data []byte) error {
	if _, err := os.Lstat(path); err == nil {
		return &fs.PathError{Op: "create", Path: path, Err: fs.ErrExist}
	}
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	temp, err := os.CreateTemp(dir, ".keyturn-*")
	if err != nil {
		return err
	}
	_, err = temp.Write(data)
	err = errors.Join(err, temp.Sync(), temp.Close())
	if err == nil {
		// Unlike a rename, a link fails if someone else has got there first.
		err = os.Link(temp.Name(), path)
	}
	if err = errors.Join(err, os.Remove(temp.Name())); err != nil {
		return err
	}
	d, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(d.Sync(), d.Close())
}
