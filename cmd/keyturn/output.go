package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"os"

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
	return printJSON(cmd.OutOrStdout(), v)
}

func printJSON[T any](w io.Writer, v T) error {
	enc := json.NewEncoder(w)
	enc.SetIndent("", "  ")
	enc.SetEscapeHTML(false)
	return enc.Encode(v)
}

// wantsJSON reports whether cmd was given "-o json".
func wantsJSON(cmd *cobra.Command) bool {
	flag := cmd.Flags().Lookup("output")
	if flag == nil {
		return false
	}
	f, isFormat := flag.Value.(*format)
	return isFormat && *f == formatJSON
}

// stdout remembers what became of a command's output, so that no printing code has to.
type stdout struct {
	file *os.File
	used bool
	err  error
}

func (s *stdout) Write(p []byte) (int, error) {
	n, err := s.file.Write(p)
	s.used, s.err = true, cmp.Or(s.err, err)
	return n, err
}

// Fd lets a command find out whether it prints to a terminal.
func (s *stdout) Fd() uintptr { return s.file.Fd() }
