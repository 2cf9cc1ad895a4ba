package main

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/keyturn-project/keyturn/internal/command/keysearch"
	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/kmsplugin/kmsclient"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/scan"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// scanReport is what "keyturn scan" prints.
type scanReport struct {
	*scan.Summary
	// Chosen is the path of the config that was picked, if none was given.
	Chosen string `json:"chosenConfig,omitempty"`
	// Paths says where each config of Rescues was found, by its hash.
	Paths map[string]string `json:"configPaths,omitempty"`
	// Removals are commands that delete the unreadable objects.
	Removals []string `json:"-"`

	totals      scan.Totals
	config      *config.File
	backup      *backupFlags
	prefixGiven bool
	found       keysearch.Found
	// pooled means that config is nobody's file, but has every key found that reads an object.
	pooled bool
}

func (r *scanReport) verdict() status.Verdict {
	switch {
	case r.totals.Unreadable > 0, r.Residue != nil && r.Residue.Values > 0, r.Condition != nil && r.Condition.Damage != "":
		return status.False
	case r.Decrypted && r.unverified() > 0:
		return status.Unknown
	}
	return status.True
}

// unverified counts the encrypted values of no known resource. Those under an
// aggregated server's prefix are among them, unless one prefix was asked for.
func (r *scanReport) unverified() int64 {
	n := r.totals.Unverified
	for _, other := range r.OtherPrefixes {
		if !other.Cluster && !r.prefixGiven {
			n += other.Encrypted
		}
	}
	return n
}

func printScan(w io.Writer, r *scanReport) {
	if r.Chosen != "" {
		fmt.Fprintf(w, "Of %s found, this reads the most: %s\n\n", text.Count(len(r.found.Files), "config"), text.Safe(r.Chosen))
	}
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
		printList(w, r.Unmapped, r.totals.Unmapped)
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
		printList(w, lines, r.totals.Unreadable)
		r.printLostKeys(w)
		r.printRescues(w)
		r.printRemovals(w)
	}

	objects := fmt.Sprintf("%s at etcd revision %d", text.Count(r.totals.Objects, "object"), r.Revision)
	reads, cannot := "The config reads", "The config cannot read"
	if r.pooled {
		reads, cannot = "The keys found read", "The keys found cannot read"
	}
	switch {
	case !r.Decrypted:
		fmt.Fprintf(w, "\nCounted %s. Nothing was decrypted.\n", objects)
	case r.totals.Unreadable > 0:
		fmt.Fprintf(w, "\n%s %s of %s.\n", cannot, text.Number(r.totals.Unreadable), objects)
		if r.rescued() == r.totals.Unreadable {
			fmt.Fprintln(w, `The keys named above read all of those, so "keyturn extract" can print them.`)
		}
	case r.unverified() > 0:
		fmt.Fprintf(w, "\n%s %s. Could not tell for %s of no known resource.\n", reads, objects, text.Count(r.unverified(), "encrypted value"))
	default:
		fmt.Fprintf(w, "\n%s everything scanned: %s.\n", reads, objects)
	}
	if r.Condition != nil {
		printSnapshotNotes(w, r.Prefix, r.OtherPrefixes, *r.Condition)
		printRestorable(w, *r.Condition)
		printResidue(w, r.Residue, r.Condition.Kine)
	}
}

func printRestorable(w io.Writer, c scan.Condition) {
	switch {
	case c.Damage != "":
	case c.Kine && c.Log:
		fmt.Fprintln(w, "The file is kine's, and passes SQLite's check. It was read with its write-ahead log: keep the two together.")
	case c.Kine:
		fmt.Fprintln(w, "The file is kine's, and passes SQLite's check. No write-ahead log lies beside it: if it was copied from a running kine without one, it lacks the latest writes.")
	case c.Checksummed:
		fmt.Fprintln(w, "The file matches its checksum, so etcd will restore it.")
	default:
		fmt.Fprintln(w, `The file has no checksum, so "etcdutl snapshot restore" takes it only with --skip-hash-check.`)
	}
}

func (r *scanReport) rescued() (objects int64) {
	for _, rescue := range r.Rescues {
		objects += rescue.Objects
	}
	return objects
}

func (r *scanReport) printRemovals(w io.Writer) {
	if len(r.Removals) == 0 {
		return
	}
	fmt.Fprintln(w, "\nIf the API server cannot read them either, kubectl cannot delete them. Look for their key first, and take a snapshot.")
	fmt.Fprintln(w, "This deletes them for good, and runs no finalizer:")
	printList(w, r.Removals, 0)
}

func printResidue(w io.Writer, r *scan.Residue, kine bool) {
	switch {
	case !r.Searched:
		fmt.Fprintln(w, "Old revisions and free pages were not searched; --residue does that.")
	case r.Values == 0:
		fmt.Fprintln(w, "\nNo residue: no old value of an encrypted resource is in plaintext, or under a key that the config lacks.")
	default:
		fmt.Fprintf(w, "\nResidue: %s in plaintext, or under keys that the config lacks.\n", text.Count(r.Values, "old value"))
		table := text.Table{{"RESOURCE", "KEY", "OLD REVISIONS", "IN FREE PAGES"}}
		for _, row := range r.Rows {
			table.Add(row.Resource, text.KeyWithID(row.Key, row.KeyID), text.Number(row.OldRevisions), text.Number(row.InFreePages))
		}
		table.Print(w)
		fmt.Fprintln(w, `  hint: "keyturn scrub --apply" removes them from etcd; then take a new snapshot, and delete this one once you need nothing that only it has`)
	}
	switch {
	case kine && (r.Values > 0 || r.StrayPages > 0):
		fmt.Fprintf(w, "Not judged: pieces that name no object, in %s or the log. %s\n", text.Count(r.StrayPages, "free page"), kineFreePages)
	case r.StrayPages > 0:
		fmt.Fprintf(w, "Not judged: %s with pieces that name no object. None of them is older than the last scrub.\n", text.Count(r.StrayPages, "free page"))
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
	table := text.Table{{"RESOURCE", "KEY", "OBJECTS", "UNREADABLE", "NOTE"}}
	row := func(u scan.Usage, note string) {
		key, unreadable := text.KeyWithID(u.Key.String(), u.KeyID), text.Number(u.Unreadable)
		if !r.Decrypted || u.Resource == "" {
			unreadable = "-"
		}
		table.Add(cmp.Or(u.Resource, "(unknown)"), key, text.Number(u.Objects), unreadable, note)
	}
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
	table.Print(w)
}

func (r *scanReport) note(u scan.Usage) string {
	var notes []string
	if u.Corrupt > 0 {
		notes = append(notes, text.Number(u.Corrupt)+" corrupt")
	}
	if r.config == nil || r.pooled || u.Resource == "" || (u.Corrupt > 0 && u.Plaintext() == 0) {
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
	if !r.backup.namesKeys() && len(r.Rescues) == 0 {
		fmt.Fprintln(w, "  hint: with --state-dir or --keys-from, scan tries other configs on these")
		return
	}
	if r.pooled && len(r.Rescues) == 0 {
		fmt.Fprintln(w, "  hint: with --keys-from, also name an earlier or a later snapshot, whose records may have their keys")
		return
	}
	fmt.Fprintln(w)
	if len(r.Rescues) == 0 {
		fmt.Fprintf(w, "No other config reads any of them (%s tried).\n", text.Number(len(r.found.Files)))
	}
	for _, rescue := range r.Rescues {
		hash, key := text.ShortHash(rescue.Hash), text.Safe(rescue.Key)
		place := r.found.Place(rescue.Hash)
		place.Path = r.Paths[rescue.Hash]
		name := text.Safe(place.Path)
		if place.Archived {
			name = "Archived config " + hash
		} else if place.Sealed {
			name = "A" + strings.TrimPrefix(name, "a")
		}
		if rescue.Outage != "" {
			fmt.Fprintf(w, "%s has %s, but could not be tried: %s\n", name, key, text.Safe(rescue.Outage))
		} else if rescue.KnownAs != "" {
			fmt.Fprintf(w, "To read %s of them, list %s for their resource as %s.\n", text.Number(rescue.Objects), describeSecret(place, rescue.KnownAs), key)
		} else {
			fmt.Fprintf(w, "%s reads %s of them with its key %s.\n", name, text.Number(rescue.Objects), key)
		}
		if place.Archived {
			fmt.Fprintf(w, "  hint: keyturn history %s --write %s.yaml --state-dir %s\n", hash, hash, text.Safe(text.ShellWord(r.backup.stateDir)))
		}
	}
}
