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
	"github.com/keyturn-project/keyturn/internal/rotation/rotate"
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

func describeRotation(r *rotate.Rotation) string {
	var lines []string
	if r.Resumed {
		lines = append(lines, "Resuming the rotation that is under way.")
	}
	if len(r.NewKeys) > 0 {
		lines = append(lines, "New key: "+text.Safe(strings.Join(r.NewKeys, ", ")))
	}
	for _, id := range r.KeyIDs {
		lines = append(lines, fmt.Sprintf("The key of %s turns in the KMS. Objects move from key ID %q to %q.", text.Safe(id.Provider), id.From, id.To))
	}
	for _, provider := range r.LeftAlone {
		lines = append(lines, fmt.Sprintf("Objects under %s are left alone: its key has not been turned, or its values carry no key ID.", text.Safe(provider)))
	}
	return strings.Join(lines, "\n")
}

func printRotation(w io.Writer, r rotation) {
	if r.NotDue != "" {
		fmt.Fprintf(w, "Nothing to do: %s.\n", text.Safe(r.NotDue))
		return
	}
	if len(r.Revoked) > 0 {
		fmt.Fprintf(w, "Revoked: %s.\n", text.Safe(strings.Join(r.Revoked, ", ")))
	}
	if !r.Complete {
		fmt.Fprintf(w, "%s\n%s\n", describeRotation(r.Rotation), strings.Join(checklist(status.Status{Steps: r.Steps}), "\n"))
	}
	switch {
	case r.DryRun:
		fmt.Fprintln(w, "Nothing was changed.")
		return
	case r.Output != "":
		fmt.Fprintf(w, "Wrote %s. Deliver it as the source of every machine, then run \"keyturn wait --for=rewritten\".\n", text.Safe(r.Output))
		return
	case !r.Daemon.HasEtcd:
		fmt.Fprintln(w, "The new key is published. The daemon has no etcd flags, so nothing was rewritten: stored objects still need their old keys.")
	case len(r.Leftovers) > 0:
		fmt.Fprintln(w, "Rotation complete, but for these leftovers. The published file keeps the keys that they need.")
		printLeftovers(w, r.Leftovers)
	default:
		fmt.Fprintln(w, "Rotation complete: every stored object is under its write key.")
	}
	if len(r.LeftAlone) > 0 {
		fmt.Fprintf(w, "Not rotated: %s. Keep every old key in that KMS.\n", text.Safe(strings.Join(r.LeftAlone, ", ")))
	}
	if len(r.Daemon.Status.RecoveryKeys) > 0 && len(r.KMS)+len(r.LeftAlone) == 0 {
		fmt.Fprint(w, `
Each backup carries the keys that it needs, sealed to the recovery key. Anyone with
an old key can still read the backups that were taken before now.`)
	} else {
		fmt.Fprint(w, `
Backups taken before now still need the old keys, and anyone with an old key can
read them. "keyturn history" has every old config; keep the state directory, and
any old KMS key, for as long as you keep those backups.`)
	}
	if len(r.Daemon.Status.RecoveryKeys) == 0 && len(r.NewKeys) > 0 {
		fmt.Fprint(w, "\nBack up the source now: without the new key, no later backup can be read.")
	}
	fmt.Fprint(w, `
etcd's file still has each object as it was stored before this rotation, until
"keyturn scrub" removes that. Its write-ahead log has it until the log is recycled.
`)
}
