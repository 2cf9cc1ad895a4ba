package testenv

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"

	"github.com/gofrs/flock"
)

// usualKubernetes is the version of the programs whose names have none.
const usualKubernetes = "1.34"

// Kubernetes returns the version that a test runs unless it names one: $KEYTURN_KUBERNETES, or else 1.34.
func Kubernetes() string { return cmp.Or(os.Getenv("KEYTURN_KUBERNETES"), usualKubernetes) }

// KubeTool is Tool for one version of kube-apiserver or kube-controller-manager.
func KubeTool(t T, name, version string) string {
	t.Helper()
	if version != usualKubernetes {
		name += "-" + version
	}
	return Tool(t, name)
}

// Tool returns the path of a program that test/fetch-tools.sh provides.
func Tool(t T, name string) string {
	t.Helper()
	path := filepath.Join(ToolDir(t), name)
	if _, err := os.Stat(path); err != nil {
		t.Fatalf("%s is missing: run make tools (%v)", name, err)
	}
	return path
}

// ToolDir returns the directory of those programs.
func ToolDir(t T) string {
	t.Helper()
	dir := os.Getenv("KEYTURN_TOOLS")
	if dir == "" {
		cache, err := os.UserCacheDir()
		must(t, err)
		dir = filepath.Join(cache, "keyturn")
	}
	return filepath.Join(dir, "bin")
}

// Keyturn returns the path of the keyturn binary: $KEYTURN_BINARY if that is
// set, or else a build of this source tree.
func Keyturn(t T) string {
	t.Helper()
	if path := os.Getenv("KEYTURN_BINARY"); path != "" {
		return path
	}
	path, err := buildKeyturn()
	must(t, err)
	return path
}

// buildKeyturn uses one path for each source tree, so that test processes share
// the work of linking and leave only one binary behind.
var buildKeyturn = sync.OnceValues(func() (string, error) {
	gomod, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("finding the module: %w", err)
	}
	root := filepath.Dir(strings.TrimSpace(string(gomod)))
	id := sha256.Sum256([]byte(root))
	dir := filepath.Join(os.TempDir(), fmt.Sprintf("keyturn-test-%d-%x", os.Getuid(), id[:4]))
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	lock := flock.New(filepath.Join(dir, "lock"))
	if err := lock.Lock(); err != nil {
		return "", err
	}
	defer func() { _ = lock.Unlock() }()
	path := filepath.Join(dir, "keyturn")
	build := exec.Command("go", "build", "-o", path, "./cmd/keyturn")
	build.Dir = root
	if out, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building keyturn: %w\n%s", err, out)
	}
	return path, dependOnSources(root)
})

// dependOnSources looks at every source file, which is how "go test" learns
// that a cached result is stale once one of them changes.
func dependOnSources(root string) error {
	return filepath.WalkDir(root, func(path string, d fs.DirEntry, err error) error {
		switch {
		case err != nil:
		case d.IsDir() && path != root && strings.HasPrefix(d.Name(), "."):
			err = filepath.SkipDir
		case strings.HasSuffix(path, ".go"):
			_, err = os.Stat(path)
		}
		return err
	})
}

// Run runs keyturn to its end.
func Run(t T, args ...string) (stdout, stderr string, status int) {
	t.Helper()
	binary := Keyturn(t)
	ctx, cancel := context.WithTimeout(context.Background(), 2*Patience)
	defer cancel()
	var out, errOut bytes.Buffer
	cmd := exec.CommandContext(ctx, binary, args...)
	cmd.Stdout, cmd.Stderr = &out, &errOut
	must(t, spawn(cmd))
	err := cmd.Wait()
	if _, exited := errors.AsType[*exec.ExitError](err); ctx.Err() != nil || err != nil && !exited {
		t.Fatalf("keyturn %s did not finish: %v\n%s", strings.Join(args, " "), err, &errOut)
	}
	return out.String(), errOut.String(), cmd.ProcessState.ExitCode()
}
