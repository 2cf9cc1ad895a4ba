package record_test

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"strings"
	"testing"

	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

func TestOnlyTheStoreImportsEtcdsClient(t *testing.T) {
	tree := os.DirFS("../../..")
	fx.Must(t, fs.WalkDir(tree, ".", func(path string, _ fs.DirEntry, err error) error {
		exempt := strings.HasPrefix(path, "internal/store/") || strings.HasPrefix(path, "internal/testenv/") || strings.HasSuffix(path, "_test.go")
		if err != nil || exempt || !strings.HasSuffix(path, ".go") {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), "../../../"+path, nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		for _, spec := range file.Imports {
			if strings.HasPrefix(spec.Path.Value, `"go.etcd.io/etcd/`) {
				t.Errorf("%s imports %s; use a package under internal/store", path, spec.Path.Value)
			}
		}
		return nil
	}))
}
