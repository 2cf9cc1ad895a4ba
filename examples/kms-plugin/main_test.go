package main

import (
	"os"
	"path/filepath"
	"testing"
)

func TestKeySurvivesARestart(t *testing.T) {
	path := filepath.Join(t.TempDir(), "key")
	for _, fresh := range []string{"first", "second"} {
		if key, err := loadOrStore(path, []byte(fresh)); string(key) != "first" || err != nil {
			t.Fatalf("got %q, %v", key, err)
		}
	}
	if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("got %v, %v", info, err)
	}

	if err := os.Truncate(path, 0); err != nil {
		t.Fatal(err)
	}
	if _, err := loadOrStore(path, []byte("third")); err == nil {
		t.Error("an empty key file was accepted")
	}
}
