package text

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
)

// Table is rows of cells, to be printed in columns. A heading is its first row.
type Table [][]string

// Add appends a row.
func (t *Table) Add(cells ...string) { *t = append(*t, cells) }

// Print writes the table with every cell escaped, so that no name can start a
// column or a row of its own.
func (t Table) Print(w io.Writer) {
	var aligned strings.Builder
	columns := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	for _, row := range t {
		for _, cell := range row {
			_, _ = fmt.Fprint(columns, Safe(cell), "\t")
		}
		_, _ = fmt.Fprintln(columns)
	}
	_ = columns.Flush() // a strings.Builder takes every write
	for line := range strings.Lines(aligned.String()) {
		_, _ = fmt.Fprintln(w, strings.TrimRight(line, " \n"))
	}
}
