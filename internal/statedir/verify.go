package statedir

import (
	"errors"
	"io/fs"
	"os"
)

// Verify reads every archived file again, and returns the paths of those whose
// content is not what was archived. One that this process read while it was
// whole is written again instead.
func (a *Archive) Verify() (damaged []string) {
	hashes, _ := a.current() // Put reports what is wrong with the directory
	for _, hash := range hashes {
		if _, err := a.Read(hash); err == nil {
			continue
		}
		if _, err := os.Stat(a.Path(hash)); errors.Is(err, fs.ErrNotExist) {
			continue // another process has just buried it
		}
		if f, ok := a.Get(hash); !ok || a.Put(f.Bytes()) != nil {
			damaged = append(damaged, a.Path(hash))
		}
	}
	return damaged
}
