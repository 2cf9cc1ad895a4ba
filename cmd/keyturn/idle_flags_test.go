package main

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

// A rule with a misspelt flag would never apply.
func TestIdleRulesNameRealFlags(t *testing.T) {
	var visit func(cmd *cobra.Command)
	visit = func(cmd *cobra.Command) {
		for _, rule := range idleRules(strings.TrimPrefix(cmd.CommandPath(), "keyturn ")) {
			names := strings.Fields(rule.flags)
			for _, other := range strings.Split(rule.when, "--")[1:] {
				names = append(names, strings.FieldsFunc(other, func(r rune) bool { return r == ' ' || r == '=' })[0])
			}
			for _, name := range names {
				if cmd.Flag(name) == nil {
					t.Errorf("%s has no --%s", cmd.CommandPath(), name)
				}
			}
		}
		for _, sub := range cmd.Commands() {
			visit(sub)
		}
	}
	visit(newRootCommand())
}
