package config

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func TestOpen(t *testing.T) {
	dir := t.TempDir()
	in := func(name string) string { return filepath.Join(dir, name) }
	good := withResources("secrets")
	full := good + strings.Repeat(" ", maxSize-len(good))
	if err := errors.Join(
		os.WriteFile(in("full"), []byte(full), 0o600), os.WriteFile(in("over"), []byte(full+" "), 0o600), os.WriteFile(in("bad"), []byte(header), 0o600),
		os.Symlink("full", in("link")), os.Symlink("gone", in("dangling")), os.Mkdir(in("dir"), 0o700), syscall.Mkfifo(in("fifo"), 0o600),
	); err != nil {
		t.Fatal(err)
	}
	if f, err := Open(in("link")); err != nil || f.Hash() != Hash([]byte(full)) {
		t.Errorf("a link to a file of 1 MiB: %v, %v", f, err)
	}
	for name, want := range map[string]string{"over": "1 MiB", "dir": "directory", "fifo": "FIFO", "bad": "resources", "dangling": "no such file"} {
		_, err := Open(in(name))
		if err == nil || !strings.HasPrefix(err.Error(), in(name)+": ") || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "\n  hint: ") {
			t.Errorf("%s: %v", name, err)
		}
		if errors.Is(err, fs.ErrNotExist) != (name == "dangling") {
			t.Errorf("%s: %v is wrongly fs.ErrNotExist, or wrongly not", name, err)
		}
	}
}
