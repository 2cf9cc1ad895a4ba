package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/term"

	"github.com/keyturn-project/keyturn/internal/daemon/control"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// liveChecklist shows a rotation's steps: redrawn in place on a terminal, and
// elsewhere as a line for each thing that happens.
type liveChecklist struct {
	w io.Writer
	// width is 0 if w is not a terminal.
	width      int
	shown      []string
	progressAt time.Time
}

func newChecklist(w io.Writer) *liveChecklist {
	c := &liveChecklist{w: w}
	if f, ok := w.(interface{ Fd() uintptr }); ok && os.Getenv("TERM") != "dumb" {
		c.width, _, _ = term.GetSize(int(f.Fd()))
	}
	return c
}

func (c *liveChecklist) show(s status.Status, pending error) {
	lines := checklist(s)
	if c.width == 0 {
		lines = slices.DeleteFunc(lines, func(line string) bool { return !strings.HasPrefix(line, "[x]") })
	}
	if cause, ok := errors.AsType[*status.Cause](pending); ok && (c.width > 0 || cause.Reason != status.Publishing) {
		lines = append(lines, strings.Split("    "+describeCause(*cause), "\n")...)
	} else if pending != nil && !ok {
		lines = append(lines, "    "+text.Safe(pending.Error()))
	}
	if lacking := control.Lacking(s); len(lacking) > 0 && pending != nil {
		lines = append(lines, "    These machines still need the new source: "+text.Safe(strings.Join(lacking, ", ")))
	}
	if c.width > 0 {
		c.redraw(lines)
		return
	}
	for _, line := range lines {
		if !slices.Contains(c.shown, line) {
			fmt.Fprintln(c.w, line)
		}
	}
	c.shown = lines
	if s.Rewrite != nil && time.Since(c.progressAt) > 5*time.Second {
		c.progressAt = time.Now()
		fmt.Fprintf(c.w, "    rewritten %s of %s\n", text.Number(s.Rewrite.Done), text.Number(s.Rewrite.Total))
	}
}

// redraw breaks long lines itself, so that it knows how many rows to go back.
func (c *liveChecklist) redraw(lines []string) {
	var rows []string
	for _, line := range lines {
		for row := range slices.Chunk([]rune(line), max(c.width-1, 1)) {
			rows = append(rows, string(row))
		}
	}
	if slices.Equal(rows, c.shown) {
		return
	}
	if len(c.shown) > 0 {
		fmt.Fprintf(c.w, "\x1b[%dF\x1b[J", len(c.shown))
	}
	for _, row := range rows {
		fmt.Fprintln(c.w, row)
	}
	c.shown = rows
}
