package release_test

import (
	"path"
	"testing"

	"golang.org/x/exp/apidiff"

	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/kms"
)

var public = []string{"healthz", "kms", "kms/kmstest", "reloader"}

// kms.ConfigError is an alias, and apidiff would hold it to the internal
// package that it is declared in. The compiler holds it to what users can see.
var (
	_ error = &kms.ConfigError{Line: int(0), Field: string(""), Cause: string(""), Hint: string("")}
	_ map[kms.ConfigError]bool
)

func TestGoAPI(t *testing.T) {
	l := newLoader(t, "linux")
	for _, dir := range public {
		old, err := l.check(module+"/"+dir, "testdata/api", path.Base(dir)+".go")
		fx.Must(t, err)
		for _, change := range apidiff.Changes(old, l.load(t, dir)).Changes {
			if change.Compatible {
				t.Logf("%s: %s", dir, change.Message)
			} else {
				t.Errorf("%s: %s", dir, change.Message)
			}
		}
	}
}

// Servers that embed the library are often developed on macOS.
func TestLibraryTypeChecksForMacOS(t *testing.T) {
	l := newLoader(t, "darwin")
	for _, dir := range public {
		l.load(t, dir)
	}
	_, err := l.check(module+"/linuxonly", "testdata", "linuxonly.go")
	if err == nil {
		t.Fatal("a call that only Linux has went unnoticed")
	}
	fx.Contains(t, err.Error(), "unix.MemfdCreate", "syscall.Gettid")
}
