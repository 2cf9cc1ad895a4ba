package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// format is the value of a reporting command's -o flag.
type format string

const (
	formatText format = "text"
	formatJSON format = "json"
	formatYAML format = "yaml"
	formatHTML format = "html"
)

// formatFlag is -o.
type formatFlag struct {
	chosen  format
	offered []format
}

// newFormatFlag offers two formats or more. The first is the default.
func newFormatFlag(offered ...format) *formatFlag { return &formatFlag{offered[0], offered} }

func (f *formatFlag) String() string { return string(f.chosen) }
func (f *formatFlag) Type() string   { return "format" }

func (f *formatFlag) Set(s string) error {
	if !slices.Contains(f.offered, format(s)) {
		return errors.New("must be " + f.choices())
	}
	f.chosen = format(s)
	return nil
}

func (f *formatFlag) choices() string {
	var names []string
	for _, offered := range f.offered {
		names = append(names, string(offered))
	}
	last := len(names) - 1
	return strings.Join(names[:last], ", ") + " or " + names[last]
}

func (f *formatFlag) addTo(cmd *cobra.Command, name string) *format {
	cmd.Flags().VarP(f, name, "o", "output format: "+f.choices())
	return &f.chosen
}

func addOutputFlag(cmd *cobra.Command) *format {
	return newFormatFlag(formatText, formatJSON).addTo(cmd, "output")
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
	flag := cmd.Flags().ShorthandLookup("o")
	return flag != nil && flag.Value.String() == string(formatJSON)
}

// printSection prints a table after a blank line, unless it has only its heading.
func printSection(w io.Writer, table text.Table) {
	if len(table) > 1 {
		fmt.Fprintln(w)
		table.Print(w)
	}
}

// printList indents lines, and says how many more of total there are.
func printList(w io.Writer, lines []string, total int64) {
	for _, line := range lines {
		fmt.Fprintf(w, "  %s\n", text.Safe(line))
	}
	if more := total - int64(len(lines)); more > 0 {
		fmt.Fprintf(w, "  and %s more\n", text.Number(more))
	}
}

// continued indents every line of a message but the first, so that none can pass for a new message.
func continued(message string) string {
	return strings.ReplaceAll(strings.ReplaceAll(text.SafeLines(message), "\n  ", "\n"), "\n", "\n  ")
}

func printWarnings(w io.Writer, warnings []string) {
	for _, warning := range warnings {
		fmt.Fprintf(w, "warning: %s\n", continued(warning))
	}
}

func hashOrDash(hash string) string { return cmp.Or(text.Safe(text.ShortHash(hash)), "-") }

func ago(t time.Time) string { return duration.ShortHumanDuration(max(time.Since(t), 0)) + " ago" }

func numberOrDash(n int64) string {
	if n == 0 {
		return "-"
	}
	return fmt.Sprint(n)
}

// stdout remembers whether it was written to, and the first error, so that the code
// that prints need not check each write.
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
