package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
)

const (
	formatYAML format = "yaml"
	formatHTML format = "html"
)

// formatChoice is the -o flag of a command that offers more than text and JSON.
type formatChoice struct {
	format
	offered []format
}

func (c *formatChoice) Set(s string) error {
	if !slices.Contains(c.offered, format(s)) {
		return fmt.Errorf("must be %s", c.describe())
	}
	c.format = format(s)
	return nil
}

func (c *formatChoice) describe() string {
	var names []string
	for _, f := range c.offered {
		names = append(names, string(f))
	}
	last := len(names) - 1
	return strings.Join(names[:last], ", ") + " or " + names[last]
}

// addFormatFlag binds -o. The first format is the default.
func addFormatFlag(cmd *cobra.Command, offered ...format) *format {
	c := &formatChoice{offered[0], offered}
	cmd.Flags().VarP(c, "output", "o", "output format: "+c.describe())
	return &c.format
}
