package main

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/cobra"

	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

var update = flag.Bool("update", false, "rewrite docs/commands.md")

func read(t *testing.T, pattern string) string {
	t.Helper()
	paths, _ := filepath.Glob(filepath.Join("..", "..", pattern))
	var all strings.Builder
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		if !strings.HasSuffix(path, "_test.go") {
			all.Write(data)
		}
	}
	return all.String()
}

func TestCommandReference(t *testing.T) {
	var page strings.Builder
	page.WriteString("# Commands\n\n`make docs` writes this page from the commands' own help.\n")
	var clusterFlags string
	var describe func(*cobra.Command)
	describe = func(cmd *cobra.Command) {
		about := cmd.Long
		if about == "" {
			about = cmd.Short + "."
		}
		own, cluster := splitFlags(cmd)
		parts := []string{cmd.UseLine(), about, cmd.Example, own.FlagUsagesWrapped(120)}
		body := regexp.MustCompile(`\n{3,}`).ReplaceAllString(strings.Join(parts, "\n\n"), "\n\n")
		fmt.Fprintf(&page, "\n## %s\n\n```\n%s\n```\n", cmd.CommandPath(), strings.TrimSpace(body))
		if cluster.Lookup("kubeconfig") != nil {
			page.WriteString("\nIt also takes the [cluster flags](#cluster-flags).\n")
			clusterFlags = cluster.FlagUsagesWrapped(120)
		} else if cluster.HasFlags() {
			page.WriteString("\nIt also takes the [cluster flags](#cluster-flags), except `--kubeconfig` and `--apiserver-url`.\n")
		}
		for _, sub := range cmd.Commands() {
			describe(sub)
		}
	}
	describe(newRootCommand())
	page.WriteString("\n## keyturn completion\n\n`keyturn completion bash|zsh|fish|powershell` prints a completion script.\n")
	fmt.Fprintf(&page, "\n## Cluster flags\n\n```\n%s```\n", clusterFlags)
	if *update {
		if err := os.WriteFile("../../docs/commands.md", []byte(page.String()), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if diff := cmp.Diff(read(t, "docs/commands.md"), page.String()); diff != "" {
		t.Errorf("docs/commands.md is out of date; run \"make docs\":\n%s", diff)
	}
}

func TestReferenceIsComplete(t *testing.T) {
	reference := read(t, "docs/reference.md")
	for _, c := range []struct{ files, pattern, prefix string }{
		{"internal/status/reason.go", `Reason = "(\w+)"`, ""},
		{"internal/status/status.go", `json:"(\w+)`, ""},
		{"internal/daemon/metrics.go", `(?:gauge\(|CounterValue, )"(\w+)"`, "keyturn_"},
		{"reloader/*.go", `"(keyturn_\w+)"`, ""},
		{"internal/daemon/hooks/*.go", `"(keyturn_\w+)"`, ""},
	} {
		matches := regexp.MustCompile(c.pattern).FindAllStringSubmatch(read(t, c.files), -1)
		if len(matches) == 0 {
			t.Errorf("found no names in %s", c.files)
		}
		for _, match := range matches {
			if name := c.prefix + match[1]; !strings.Contains(reference, "`"+name+"`") {
				t.Errorf("docs/reference.md does not explain %s", name)
			}
		}
	}
}

// anchors returns the ones that GitHub gives to a page's headings.
func anchors(page string) (all []string) {
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(page, -1) {
		words := regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(heading[1]), "")
		all = append(all, strings.ReplaceAll(words, " ", "-"))
	}
	return all
}

func TestLinksLeadSomewhere(t *testing.T) {
	t.Chdir("../..")
	pages, err := filepath.Glob("docs/*.md")
	fx.Must(t, err)
	for _, page := range append(pages, "README.md", "CHANGELOG.md") {
		content, err := os.ReadFile(page)
		fx.Must(t, err)
		for _, link := range regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`).FindAllStringSubmatch(string(content), -1) {
			path := page
			if link[1] != "" {
				path = filepath.Join(filepath.Dir(page), link[1])
			}
			target, _ := os.ReadFile(path) // it may be a folder
			if _, err := os.Stat(path); err != nil || (link[2] != "" && !slices.Contains(anchors(string(target)), link[2])) {
				t.Errorf("%s has a broken link: %s", page, link[0])
			}
		}
	}
}
