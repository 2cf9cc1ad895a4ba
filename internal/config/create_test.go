package config

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"testing"
)

func TestCreateHasOneWinner(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new", "config.yaml")
	winners := make(chan string, 8)
	var wg sync.WaitGroup
	for range cap(winners) {
		wg.Go(func() {
			f, err := Generate(DefaultProvider, []string{"secrets"})
			if err == nil {
				err = f.Create(path)
			}
			if err == nil {
				winners <- f.Hash()
			} else if !errors.Is(err, fs.ErrExist) {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	if f, err := Open(path); err != nil || len(winners) != 1 || f.Hash() != <-winners {
		t.Errorf("the file is not that of the one call that succeeded: %v", err)
	}
	if left, _ := os.ReadDir(filepath.Dir(path)); len(left) != 1 {
		t.Errorf("the directory holds %v", left)
	}
}
