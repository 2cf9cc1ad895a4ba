package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/keyturn-project/keyturn/internal/command/keysearch"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// keyFlags say where to look for configs.
type keyFlags struct {
	from     []string
	stateDir string
}

func addKeyFlags(cmd *cobra.Command) *keyFlags {
	f := &keyFlags{}
	cmd.Flags().StringArrayVar(&f.from, "keys-from", nil, "a config to try, or a folder to search for configs; may be repeated")
	cmd.Flags().StringVar(&f.stateDir, "state-dir", "", "a daemon's state directory, or a copy of it, whose archived configs are tried")
	return f
}

func (f *keyFlags) given() bool { return len(f.from) > 0 || f.stateDir != "" }

// search adds the configs that the flags lead to.
func (f *keyFlags) search(cmd *cobra.Command, found *keysearch.Found) error {
	if f.stateDir != "" {
		if err := found.AddArchive(f.stateDir); err != nil {
			return fmt.Errorf("--state-dir: %w", err)
		}
	}
	for _, path := range f.from {
		if err := found.AddPath(cmd.Context(), path); err != nil {
			return fault.Unknown(fmt.Errorf("--keys-from: %w", err))
		}
	}
	for _, err := range found.Skipped {
		cmd.PrintErrf("warning: skipped %s\n", text.Safe(fault.Message(err)))
	}
	return nil
}
