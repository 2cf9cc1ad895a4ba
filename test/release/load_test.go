package release_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"go/ast"
	"go/build"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

// listed is a package as "go list" gives it. Export is its compiled form.
type listed struct{ ImportPath, Dir, Export string }

// dependencies is in the build cache once the binary has been built.
var dependencies = sync.OnceValues(func() (map[string]listed, error) {
	var stderr bytes.Buffer
	cmd := exec.Command("go", "list", "-deps", "-export", "-json=ImportPath,Dir,Export", "./cmd/keyturn", "./kms/...", "./reloader", "./healthz")
	cmd.Dir, cmd.Stderr = root, &stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("go list: %w\n%s", err, &stderr)
	}
	packages := map[string]listed{}
	for decoder := json.NewDecoder(bytes.NewReader(out)); decoder.More(); {
		var p listed
		if err := decoder.Decode(&p); err != nil {
			return nil, err
		}
		packages[p.ImportPath] = p
	}
	return packages, nil
})

// loader type-checks keyturn's packages from source, for one operating system.
// Of their dependencies only the system calls come from source, and the rest as
// compiled for this machine, which spares it a build of Kubernetes.
type loader struct {
	packages map[string]listed
	context  build.Context
	fset     *token.FileSet
	compiled types.Importer

	checked map[string]*types.Package
	files   []*ast.File
	info    *types.Info
}

func newLoader(t *testing.T, goos string) *loader {
	t.Helper()
	packages, err := dependencies()
	fx.Must(t, err)
	l := &loader{packages: packages, context: build.Default, fset: token.NewFileSet(), checked: map[string]*types.Package{}}
	l.context.GOOS = goos
	l.info = &types.Info{
		Types: map[ast.Expr]types.TypeAndValue{}, Defs: map[*ast.Ident]types.Object{}, Instances: map[*ast.Ident]types.Instance{},
	}
	l.compiled = importer.ForCompiler(l.fset, "gc", func(path string) (io.ReadCloser, error) { return os.Open(packages[path].Export) })
	return l
}

func isOurs(path string) bool { return strings.HasPrefix(path, module+"/") }

// Import implements types.Importer.
func (l *loader) Import(path string) (*types.Package, error) {
	if p := l.checked[path]; p != nil {
		return p, nil
	}
	otherSystem := l.context.GOOS != build.Default.GOOS && (path == "syscall" || path == "golang.org/x/sys/unix")
	if !isOurs(path) && !otherSystem {
		return l.compiled.Import(path)
	}
	dir, err := l.context.ImportDir(l.packages[path].Dir, 0)
	if err != nil {
		return nil, err
	}
	p, err := l.check(path, dir.Dir, dir.GoFiles...)
	l.checked[path] = p
	return p, err
}

func (l *loader) check(path, dir string, names ...string) (*types.Package, error) {
	var files []*ast.File
	for _, name := range names {
		file, err := parser.ParseFile(l.fset, filepath.Join(dir, name), nil, parser.SkipObjectResolution)
		if err != nil {
			return nil, err
		}
		files = append(files, file)
	}
	var errs []error
	config := types.Config{Importer: l, IgnoreFuncBodies: !isOurs(path), Error: func(err error) { errs = append(errs, err) }}
	p, _ := config.Check(path, l.fset, files, l.info) // errs has every error
	l.files = append(l.files, files...)
	if !isOurs(path) {
		return p, nil // only its declarations matter
	}
	return p, errors.Join(errs...)
}

func (l *loader) load(t *testing.T, dir string) *types.Package {
	t.Helper()
	p, err := l.Import(module + "/" + dir)
	fx.Must(t, err)
	return p
}
