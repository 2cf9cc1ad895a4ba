package rig

import (
	"os"
	"os/exec"
	"path/filepath"

	"github.com/keyturn-project/keyturn/internal/testenv"
)

// ReleasedCommit is that of the release which users upgrade from.
const ReleasedCommit = "66ceff2"

// Released returns the path of that release's binary: $KEYTURN_RELEASED_BINARY
// if that is set, or else a build from this repository's history.
func Released(t testenv.T) string {
	t.Helper()
	if path := os.Getenv("KEYTURN_RELEASED_BINARY"); path != "" {
		return path
	}
	dir := t.TempDir()
	const script = `git -C "$(git rev-parse --show-toplevel)" archive "$0" | tar -x -C "$1" && go build -C "$1" ./cmd/keyturn`
	if out, err := exec.Command("sh", "-c", script, ReleasedCommit, dir).CombinedOutput(); err != nil {
		t.Fatalf("building commit %s: %v\n%s", ReleasedCommit, err, out)
	}
	return filepath.Join(dir, "keyturn")
}
