// Package release_test fails if anything that a release promised goes away.
// testdata holds what was released, and anything may be added to that.
//
// After a release, "go test ./test/release -record" brings the lists up to date.
// A new command's list of JSON fields starts as a file with one line that no other
// command's has. The declarations in testdata/api are kept by hand.
package release_test

import (
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

const (
	module = "github.com/keyturn-project/keyturn"
	root   = "../.."
)

var record = flag.Bool("record", false, "record the present surface as released")

// released returns the lines of a list in testdata.
func released(t *testing.T, name string) []string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", name))
	fx.Must(t, err)
	return strings.Split(strings.TrimSpace(string(data)), "\n")
}

// missing returns the lines of want that got lacks.
func missing(want, got []string) []string {
	return slices.DeleteFunc(slices.Clone(want), func(line string) bool { return slices.Contains(got, line) })
}

// keeps fails unless got has every line of a list in testdata.
func keeps(t *testing.T, name string, got []string) {
	t.Helper()
	if *record {
		lines := slices.Compact(slices.Sorted(slices.Values(got)))
		fx.Must(t, os.WriteFile(filepath.Join("testdata", name), []byte(strings.Join(lines, "\n")+"\n"), 0o644))
	}
	for _, line := range missing(released(t, name), got) {
		t.Errorf("released, and now gone or changed: %s", line)
	}
}
