package main

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/kmsclient"
	"github.com/keyturn-project/keyturn/internal/scan"
	"github.com/keyturn-project/keyturn/internal/text"
)

// scanReport is what "keyturn scan" prints.
type scanReport struct {
	*scan.Summary

	totals   scan.Totals
	config   *config.File
	stateDir string
}

func (r *scanReport) status() int {
	switch {
	case r.totals.Unreadable > 0:
		return exitNo
	case r.Decrypted && r.totals.Unverified > 0:
		return exitUnknown
	}
	return exitYes
}

func printScan(w io.Writer, r *scanReport) {
	r.printTable(w)
	if r.PlaintextSecrets > 0 {
		hint := `"keyturn rewrite" encrypts them`
		if r.config == nil || r.config.Shape().WriteKey("secrets") == config.Plaintext {
			hint = `put a key first for secrets in the config, then run "keyturn rewrite"`
		}
		fmt.Fprintf(w, "\nStored in plaintext: %s.\n  hint: %s\n", text.Count(r.PlaintextSecrets, "Secret"), hint)
	}
	if r.totals.Unmapped > 0 {
		fmt.Fprintf(w, "\nOf no resource that keyturn knows, so not checked:\n")
		printScanList(w, r.Unmapped, r.totals.Unmapped)
	}
	if r.totals.Unreadable > 0 {
		fmt.Fprintf(w, "\nUnreadable:\n")
		var lines []string
		for _, o := range r.Unreadable {
			name := strings.TrimPrefix(o.Namespace+"/"+o.Name, "/")
			line := fmt.Sprintf("%s %s (%s)", o.Resource, name, o.Key)
			if !kmsclient.IsRefused(o.Err) { // which is said once, below
				line += ": " + o.Err.Error()
			}
			lines = append(lines, line)
		}
		printScanList(w, lines, r.totals.Unreadable)
		r.printLostKeys(w)
		r.printRescues(w)
	}

	objects := fmt.Sprintf("%s at etcd revision %d", text.Count(r.totals.Objects, "object"), r.Revision)
	switch {
	case !r.Decrypted:
		fmt.Fprintf(w, "\nCounted %s. Nothing was decrypted.\n", objects)
	case r.totals.Unreadable > 0:
		fmt.Fprintf(w, "\nThe config cannot read %s of %s.\n", text.Number(r.totals.Unreadable), objects)
	case r.totals.Unverified > 0:
		fmt.Fprintf(w, "\nThe config reads %s. Could not tell for %s of no known resource.\n", objects, text.Count(r.totals.Unverified, "encrypted value"))
	default:
		fmt.Fprintf(w, "\nThe config reads everything scanned: %s.\n", objects)
	}
}

// printTable sums up in one row the many resources that nobody encrypts.
func (r *scanReport) printTable(w io.Writer) {
	var shape config.Shape
	if r.config != nil {
		shape = r.config.Shape()
	}
	rows := slices.Concat(r.Usage, r.Unused)
	slices.SortStableFunc(rows, func(a, b scan.Usage) int { return strings.Compare(a.Resource, b.Resource) })
	var out strings.Builder
	table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	row := func(u scan.Usage, note string) {
		key, unreadable := u.Key.String(), text.Number(u.Unreadable)
		if u.KeyID != "" {
			key += " (" + u.KeyID + ")"
		}
		if !r.Decrypted || u.Resource == "" {
			unreadable = "-"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", text.Safe(cmp.Or(u.Resource, "(unknown)")), text.Safe(key), text.Number(u.Objects), unreadable, note)
	}
	fmt.Fprintln(table, "RESOURCE\tKEY\tOBJECTS\tUNREADABLE\tNOTE")
	others := scan.Usage{Resource: "(all others)", Key: config.Plaintext}
	for _, u := range rows {
		_, listed := config.Match(shape.Rules, u.Resource)
		if !listed && u.Key == config.Plaintext && u.Unreadable+u.Corrupt == 0 && u.Resource != "secrets" && u.Resource != "" {
			others.Objects += u.Objects
			continue
		}
		row(u, r.note(u))
	}
	if others.Objects > 0 {
		row(others, "not encrypted")
	}
	_ = table.Flush()
	for line := range strings.Lines(out.String()) {
		fmt.Fprintln(w, strings.TrimRight(line, " \n"))
	}
}

func (r *scanReport) note(u scan.Usage) string {
	var notes []string
	if u.Corrupt > 0 {
		notes = append(notes, text.Number(u.Corrupt)+" corrupt")
	}
	if r.config == nil || u.Resource == "" || (u.Corrupt > 0 && u.Plaintext() == 0) {
		return strings.Join(notes, ", ")
	}
	shape := r.config.Shape()
	if _, ok := shape.Find(u.Resource, u.Key); !ok {
		notes = append(notes, "not in the config")
	} else if current := r.KeyIDs[u.Key]; current != "" && u.KeyID != "" && u.KeyID != current {
		notes = append(notes, "old key ID")
	} else if shape.WriteKey(u.Resource).Named() == u.Key {
		notes = append(notes, "write key")
	}
	if u.Objects == 0 {
		notes = append(notes, "unused")
	}
	return strings.Join(notes, ", ")
}

func (r *scanReport) printLostKeys(w io.Writer) {
	if err := r.Lost.Err(); err != nil && r.Live {
		fmt.Fprintf(w, "\n%v\n", err)
		return
	}
	for _, lost := range r.Lost { // no cache has a snapshot's objects
		fmt.Fprintf(w, "\n%s under %s: %v\n", text.Count(lost.Objects, "object"), text.Safe(lost.Key.String()), lost.Refusal)
	}
}

func (r *scanReport) printRescues(w io.Writer) {
	if r.stateDir == "" {
		fmt.Fprintln(w, "  hint: with --state-dir, scan tries the daemon's archived configs on these")
		return
	}
	fmt.Fprintln(w)
	if len(r.Rescues) == 0 {
		fmt.Fprintf(w, "No config archived in %s reads any of them.\n", text.Safe(r.stateDir))
	}
	for _, rescue := range r.Rescues {
		hash, key := text.ShortHash(rescue.Hash), text.Safe(rescue.Key)
		if rescue.Outage != "" {
			fmt.Fprintf(w, "Archived config %s has %s, but could not be tried: %s\n", hash, key, text.Safe(rescue.Outage))
		} else {
			fmt.Fprintf(w, "Archived config %s reads %s of them with its key %s.\n", hash, text.Number(rescue.Objects), key)
		}
		fmt.Fprintf(w, "  hint: keyturn history %s --write %s.yaml --state-dir %s\n", hash, hash, text.Safe(text.ShellWord(r.stateDir)))
	}
}

func printScanList(w io.Writer, lines []string, total int64) {
	for _, line := range lines {
		fmt.Fprintf(w, "  %s\n", text.Safe(line))
	}
	if more := total - int64(len(lines)); more > 0 {
		fmt.Fprintf(w, "  and %s more\n", text.Number(more))
	}
}
