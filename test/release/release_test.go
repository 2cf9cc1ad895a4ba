// Package release_test fails if anything that the last release's manual documents
// goes away. testdata lists that, and no more: what is new or undocumented changes
// freely. To make a break, delete its line there in the commit that gives its
// upgrade step in CHANGELOG.md.
//
// At a release, "go test ./test/release -record" brings the lists up to date.
// A new command's list of JSON fields starts as a file with one line that no other
// command's has. The declarations in testdata/api are kept by hand.
package release_test

import (
	"flag"
	"os"
	"path/filepath"
	"regexp"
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

var (
	codeInManual = regexp.MustCompile("(?s)```.*?```|`[^`\n]+`")
	word         = regexp.MustCompile(`\w[\w-]*`)
)

// documented keeps the lines whose names and value all appear as code in the manual.
// A line is a path of JSON fields, and then its type or one of its values.
func documented(t *testing.T, lines []string) []string {
	t.Helper()
	pages, err := filepath.Glob(root + "/docs/*.md")
	fx.Must(t, err)
	known := map[string]bool{}
	for _, page := range slices.DeleteFunc(pages, func(page string) bool { return filepath.Base(page) == "commands.md" }) {
		data, err := os.ReadFile(page)
		fx.Must(t, err)
		for _, w := range word.FindAllString(strings.Join(codeInManual.FindAllString(string(data), -1), " "), -1) {
			known[w] = true
		}
	}
	return slices.DeleteFunc(lines, func(line string) bool {
		subject, _, _ := strings.Cut(line, " ")
		_, value, _ := strings.Cut(line, " = ")
		return slices.ContainsFunc(word.FindAllString(subject+" "+value, -1), func(w string) bool { return !known[w] })
	})
}

// keeps fails unless got has every line of a list in testdata.
func keeps(t *testing.T, name string, got []string) {
	t.Helper()
	if *record {
		lines := slices.Compact(slices.Sorted(slices.Values(got)))
		if filepath.Dir(name) == "json" { // every command, flag and metric is in the manual
			lines = documented(t, lines)
		}
		fx.Must(t, os.WriteFile(filepath.Join("testdata", name), []byte(strings.Join(lines, "\n")+"\n"), 0o644))
	}
	for _, line := range missing(released(t, name), got) {
		t.Errorf("documented in the last release, and now gone or changed: %s\nif that is meant, delete it from testdata/%s, and give the upgrade step in CHANGELOG.md", line, name)
	}
}
