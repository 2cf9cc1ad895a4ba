package scan

import (
	"bytes"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

func residueOf(t *testing.T, e *testenv.Etcd, opts Options) (*Residue, []byte) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "backup.db")
	e.Snapshot(path)
	snapshot, err := openFile(t, path, SnapshotOptions{})
	fx.Must(t, err)
	defer func() { _ = snapshot.Close() }()
	opts.Residue = true
	summary, err := Summarize(t.Context(), snapshot, opts)
	fx.Must(t, err)
	return summary.Residue, readFile(t, path)
}

func defragment(t *testing.T, e *testenv.Etcd) {
	t.Helper()
	_, err := e.Client.Defragment(t.Context(), e.Endpoints[0])
	fx.Must(t, err)
}

func TestResidue(t *testing.T) {
	e := testenv.StartEtcd(t, testenv.EtcdOptions{})
	_, run := withEtcd(t, e)

	run("old revisions under every provider", func(t *testing.T) {
		p := startPlugin(t)
		paths := []string{"secrets/a/1", "shop.example/widgets/a/" + strings.Repeat("long", 40), "events/a/1"}
		namesake := static(config.AESGCM, "new", "an earlier secret")
		for _, provider := range []string{identity, cbc, box, namesake, remote("v1", "one", p), remote("v2", "two", p), remote("v2", "kept", p), gcm, gcm} {
			store(t, e, provider, paths...)
		}
		store(t, e, identity, "secrets/a/deleted", "secrets/a/current")
		e.DeletePrefix("/registry/secrets/a/deleted")
		file, err := config.Parse([]byte(strings.Replace(configText("*.*", gcm, remote("v2", "kept", p), identity),
			`"resources": [`, `"resources": [{"resources": ["events"], "providers": [`+identity+`]}, `, 1)))
		fx.Must(t, err)

		residue, _ := residueOf(t, e, Options{Config: file, Spares: []*config.File{parse(t, "*.*", cbc)}})
		var rows []string
		for _, row := range residue.Rows {
			rows = append(rows, fmt.Sprint(row.Resource[:3], " ", row.Key, " ", row.OldRevisions, "+", row.InFreePages))
		}
		want := "sec aescbc/old 1+0, sec aesgcm/new 1+0, sec identity 2+0, sec kms-v1/one 1+0, sec kms-v2/two 1+0, sec secretbox/box 1+0"
		fx.Equal(t, "rows", strings.Join(rows, ", "), want+", "+strings.NewReplacer("sec ", "wid ", "2+0", "1+0").Replace(want))

		residue, _ = residueOf(t, e, Options{Config: file, Depth: Prefixes, Resources: func(r string) bool { return r == "secrets" }})
		fx.Equal(t, "values of Secrets that show by name", residue.Values, 6)
	})

	// A plain search of the file is the oracle.
	run("free pages", func(t *testing.T) {
		e.Compact()
		defragment(t, e)
		opts := Options{Config: parse(t, "secrets", gcm)}
		const count = 300
		marker := func(i int) string { return fmt.Sprintf(`{"marker": "value-%d-of-old",`, i) }
		current := upstream(t, gcm)
		for round := range 3 {
			for i := range count {
				path := fmt.Sprint("/registry/secrets/a/", i)
				value := marker(i) + `"padding": "` + strings.Repeat("x", i*53) + `"}`
				if round == 0 {
					e.Put(path, []byte(value))
				} else {
					e.Put(path, seal(t, current, path, value))
				}
			}
		}
		e.Compact()
		// New pages overwrite parts of the free ones.
		for i := range 20 {
			store(t, e, gcm, fmt.Sprint("secrets/b/", i))
			e.Compact()
		}
		residue, file := residueOf(t, e, opts)
		var found int64
		for i := range count {
			if bytes.Contains(file, []byte(marker(i))) {
				found++
			}
		}
		// An overwrite can fall between a record's key and its marker.
		if len(residue.Rows) != 1 || residue.Rows[0].OldRevisions != 0 || found == 0 || max(found-residue.Values, residue.Values-found) > 2 {
			t.Fatalf("the file has %d old values; got %+v", found, residue)
		}

		defragment(t, e)
		residue, file = residueOf(t, e, opts)
		fx.Equal(t, "values after a defragmentation", residue.Values, 0)
		fx.Equal(t, "old values in the file", bytes.Count(file, []byte("-of-old")), 0)
	})
}

func TestOverwrittenRuns(t *testing.T) {
	const size = 64
	header := func(page, overflow byte) []byte {
		return []byte{page, 0, 0, 0, 0, 0, 0, 0, 2, 0, 1, 0, overflow, 0, 0, 0}
	}
	record := "\x0a\x04/r/a\x10\x02\x18\x07\x20\x01\x2a\x96\x01" + strings.Repeat("v", 150)
	p := pages{data: make([]byte, 5*size), size: size}
	copy(p.data[size:], append(header(1, 2), record...))
	describe := func() (found string) {
		for r := range p.records("/r/") {
			found += fmt.Sprint(string(r.Key), " ", r.ModRevision, " ", len(r.Value), " ", r.whole, ", ")
		}
		return fmt.Sprint(found, p.strays(), " stray")
	}
	fx.Equal(t, "intact", describe(), "/r/a 7 150 true, 0 stray")
	copy(p.data[2*size:], header(2, 0))
	fx.Equal(t, "with its middle overwritten", describe(), "/r/a 7 33 false, 1 stray")
	for cut := range len(record) {
		if _, _, _, ok := parseRecord([]byte(record[:cut+1])); ok != (cut >= 14) {
			t.Errorf("%d bytes of a record: parsed is %v", cut+1, ok)
		}
	}
}
