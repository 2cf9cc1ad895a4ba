package main

import (
	"encoding/json"
	"errors"
	"io"

	"github.com/spf13/cobra"
)

// format is the value of a reporting command's -o flag.
type format string

const (
	formatText format = "text"
	formatJSON format = "json"
)

func (f *format) String() string { return string(*f) }
func (f *format) Type() string   { return "format" }

func (f *format) Set(s string) error {
	if format(s) != formatText && format(s) != formatJSON {
		return errors.New(`must be "text" or "json"`)
	}
	*f = format(s)
	return nil
}

func addOutputFlag(cmd *cobra.Command) *format {
	f := formatText
	cmd.Flags().VarP(&f, "output", "o", "output format: text or json")
	return &f
}

// printResult writes v to standard output, as JSON or through asText.
func printResult[T any](cmd *cobra.Command, f format, v T, asText func(io.Writer, T)) error {
	if f == formatText {
		asText(cmd.OutOrStdout(), v)
		return nil
	}
	enc := json.NewEncoder(cmd.OutOrStdout())
	enc.SetIndent("", "  ")
	enc.SetEscapeHTML(false)
	return enc.Encode(v)
}
