package rig

import (
	"os"
	"os/exec"
	"path/filepath"

	"github.com/gofrs/flock"

	"github.com/keyturn-project/keyturn/internal/testenv"
)

// ReleasedCommit is that of the release which users upgrade from.
const ReleasedCommit = "00e897d"

// Released returns the path of that release's binary: $KEYTURN_RELEASED_BINARY
// if that is set, or else a build from this repository's history, which is kept
// among the tools.
func Released(t testenv.T) string {
	t.Helper()
	if path := os.Getenv("KEYTURN_RELEASED_BINARY"); path != "" {
		return path
	}
	path := filepath.Join(testenv.ToolDir(t), "keyturn-"+ReleasedCommit)
	lock := flock.New(path + ".lock") // test packages run side by side
	if err := lock.Lock(); err != nil {
		t.Fatalf("locking %s: %v", path, err)
	}
	defer func() { _ = lock.Unlock() }()
	if _, err := os.Stat(path); err == nil {
		return path
	}
	const script = `git -C "$(git rev-parse --show-toplevel)" archive "$0" | tar -x -C "$1" &&
		go build -C "$1" -o "$2.new" ./cmd/keyturn && mv "$2.new" "$2"`
	if out, err := exec.Command("sh", "-c", script, ReleasedCommit, t.TempDir(), path).CombinedOutput(); err != nil {
		t.Fatalf("building commit %s: %v\n%s", ReleasedCommit, err, out)
	}
	return path
}
