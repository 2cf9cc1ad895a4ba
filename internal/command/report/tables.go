package report

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/scan"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

const disclaimer = "This is evidence about one cluster at one moment. It is no statement of compliance with any baseline."

// table is one section of a report, as both text and HTML show it.
type table struct {
	Title, Caption string
	Header         []string
	Rows           [][]string
}

func (t *table) add(cells ...string) {
	for i := range cells {
		cells[i] = text.Safe(cmp.Or(cells[i], "-"))
	}
	t.Rows = append(t.Rows, cells)
}

func when(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(time.DateTime)
}

func (r *Report) verdict() string {
	return status.Words{status.True: "Passed", status.False: "Failed", status.Unknown: "Could not tell"}[r.Verdict()]
}

func (r *Report) origin() string {
	origin := fmt.Sprintf("Made at %s UTC by keyturn %s, from etcd at %s", when(r.Generated), r.Keyturn, strings.Join(r.EtcdServers, ", "))
	if r.ConfigPath != "" {
		origin += fmt.Sprintf(" and %s (%s)", r.ConfigPath, text.ShortHash(r.ConfigHash))
	}
	return text.Safe(origin) + "."
}

func describeControls(controls []Control) string {
	var parts []string
	for i, c := range controls {
		if i > 0 && controls[i-1].Baseline == c.Baseline {
			parts[len(parts)-1] += ", " + c.ID
		} else {
			parts = append(parts, c.Baseline+": "+c.ID)
		}
	}
	return strings.Join(parts, "; ")
}

func (r *Report) tables() []table {
	return []table{r.serverTable(), r.objectTable(), r.keyTable(), r.rotationTable()}
}

func (r *Report) serverTable() table {
	t := table{Title: "API servers", Header: []string{"Server", "Version", "Live config", "Keys, write key first", "Known from"}}
	for _, s := range r.Servers {
		t.add(s.Name, s.Version, text.ShortHash(s.LiveHash), text.Rules(s.Keys), s.Basis)
	}
	if len(t.Rows) == 0 {
		t.Caption = "None was seen."
	}
	return t
}

// objectTable sums up in one row the many resources that nobody encrypts.
func (r *Report) objectTable() table {
	t := table{Title: "Stored objects", Caption: "etcd was not scanned.", Header: []string{"Resource", "Key", "Objects", "Unreadable"}}
	o := r.Objects
	if o == nil {
		return t
	}
	t.Caption = fmt.Sprintf("%s at etcd revision %d. In plaintext that should not be: %s.", text.Count(o.Total, "object"), o.Revision, text.Number(o.Plaintext))
	row := func(u scan.Usage) {
		key, unreadable := text.KeyWithID(u.Key.String(), u.KeyID), ""
		if u.Resource != "" && (o.Decrypted || u.Corrupt > 0) {
			unreadable = text.Number(max(u.Unreadable, u.Corrupt))
		}
		t.add(cmp.Or(u.Resource, "(unknown)"), key, text.Number(u.Objects), unreadable)
	}
	others := scan.Usage{Resource: "(all others)", Key: config.Plaintext}
	for _, u := range o.Usage {
		if u.Key == config.Plaintext && u.Resource != "" && u.Unreadable+u.Corrupt == 0 && !o.listed[u.Resource] {
			others.Objects += u.Objects
		} else {
			row(u)
		}
	}
	if others.Objects > 0 {
		row(others)
	}
	return t
}

func describePast(k Key) string {
	var parts []string
	for _, m := range k.Past {
		parts = append(parts, fmt.Sprint(m.Kind, " ", when(m.Time)))
	}
	return fmt.Sprintf("%s came back: %s.", text.Safe(k.Key), strings.Join(parts, ", "))
}

func (r *Report) keyTable() table {
	t := table{Title: "Keys", Caption: "Times are in UTC.", Header: []string{"Key", "Role", "Objects", "Age", "Added", "Promoted", "Retired", "Destroyed"}}
	for _, k := range r.Keys {
		t.add(k.Key, string(k.Role), text.Number(k.Objects), describeAge(k), when(k.Added), when(k.Promoted), when(k.Retired), when(k.Destroyed))
		if len(k.Past) > 0 {
			t.Caption += " " + describePast(k)
		}
	}
	if len(t.Rows) == 0 {
		t.Caption = "None was found."
	}
	return t
}

func (r *Report) rotationTable() table {
	t := table{Title: "Rotations", Header: []string{"Started", "Asked by", "New keys", "Rewritten here", "Completed", "Retired"}}
	for _, rotation := range r.Rotations {
		by, completed := "an edit of the source", ""
		if rotation.Member != "" {
			by, completed = cmp.Or(rotation.By, "someone")+" on "+rotation.Member, "not completed"
		}
		if !rotation.Completed.IsZero() {
			completed = fmt.Sprintf("%s; nothing stale at revision %d", when(rotation.Completed), rotation.ScanRevision)
		}
		keys := slices.Clone(rotation.NewKeys)
		for _, provider := range slices.Sorted(maps.Keys(rotation.FromKeyIDs)) {
			keys = append(keys, fmt.Sprintf("%s (from %s)", provider, rotation.FromKeyIDs[provider]))
		}
		var retired []string
		for _, retirement := range rotation.Retirements {
			proof := "with no scan on record"
			if retirement.ScanRevision > 0 {
				proof = fmt.Sprintf("by the scan at revision %d", retirement.ScanRevision)
			}
			retired = append(retired, strings.Join(retirement.Keys, ", ")+", "+proof)
		}
		t.add(when(rotation.Started), by, strings.Join(keys, ", "), text.Number(rotation.Rewritten), completed, strings.Join(retired, "; "))
	}
	if len(t.Rows) == 0 {
		t.Caption = "None is on record."
	}
	return t
}

// WriteText writes the report for a terminal.
func (r *Report) WriteText(w io.Writer) {
	fmt.Fprintf(w, "Encryption at rest: %s\n%s\n\n", r.verdict(), r.origin())
	indent := strings.Repeat(" ", 28)
	for _, f := range r.Findings {
		fmt.Fprintf(w, "%-8s %-18s %s\n", f.Word(), f.Name, text.Safe(f.Message))
		if f.Hint != "" {
			fmt.Fprintf(w, "%shint: %s\n", indent, text.Safe(f.Hint))
		}
		if len(f.Controls) > 0 {
			fmt.Fprintf(w, "%sbears on %s\n", indent, describeControls(f.Controls))
		}
	}
	for _, t := range r.tables() {
		fmt.Fprintf(w, "\n%s\n", strings.TrimSpace(t.Title+". "+t.Caption))
		if len(t.Rows) == 0 {
			continue
		}
		heading := strings.Split(strings.ToUpper(strings.Join(t.Header, "\t")), "\t")
		append(text.Table{heading}, t.Rows...).Print(w)
	}
	fmt.Fprintf(w, "\n%s\n", disclaimer)
}
