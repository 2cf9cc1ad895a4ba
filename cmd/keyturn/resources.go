package main

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/keyturn-project/keyturn/internal/config"
)

// resourceFlag is the value of --resource. A misspelt name has nothing stale
// and nothing unreadable, so it must not pass for success.
type resourceFlag []string

func (f resourceFlag) validate() error {
	for _, name := range f {
		if err := config.CheckResource(name); err != nil {
			return fmt.Errorf("--resource: %w", err)
		}
	}
	return nil
}

// filter returns nil if no resource is named.
func (f resourceFlag) filter() func(string) bool {
	if len(f) == 0 {
		return nil
	}
	return func(name string) bool { return slices.Contains(f, name) }
}

// warnOfEmpty catches the slips that validate cannot: those in a custom resource's name.
func (f resourceFlag) warnOfEmpty(cmd *cobra.Command, stored map[string]bool) {
	for _, name := range f {
		if !stored[name] {
			cmd.PrintErrf("warning: etcd holds no %s; check the spelling\n", name)
		}
	}
}
