package statedir

import (
	"os"
	"path/filepath"
)

// IsUsed reports whether a daemon has ever run on a state directory.
func IsUsed(path string) bool {
	_, err := os.Stat(filepath.Join(path, memberFile))
	return err == nil
}
