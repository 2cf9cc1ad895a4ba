package statedir

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/status"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

// sample copies a state directory that a release wrote. Never edit one: when the
// format changes, add another beside it.
func sample(t *testing.T, name string) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "state")
	fx.Must(t, os.CopyFS(dir, os.DirFS(filepath.Join("testdata", name))))
	return dir
}

func open(t *testing.T, dir string) *Dir {
	t.Helper()
	d, err := Open(dir, "")
	fx.Must(t, err)
	t.Cleanup(d.Close)
	return d
}

func contentOf(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	fx.Must(t, err)
	return string(data)
}

func TestFormat1OpensWhole(t *testing.T) {
	dir := sample(t, "format1")
	stored := contentOf(t, filepath.Join(dir, recordFile))
	d := open(t, dir)
	fx.Same(t, "damage", d.Damage, nil)
	fx.Same(t, "ID", d.ID, "SAMPLEMEMBERIDOFFORMAT1AAA")

	r := d.Record()
	fx.Same(t, "approvals", r.Approved, []status.Allowance{status.AllowPlaintext})
	fx.Same(t, "the peer's serial", r.Seen["cp2"], 7)
	published, ok := d.Get(r.Published)
	if !ok {
		t.Fatal("the published config is not in the archive")
	}
	fx.Same(t, "write key", published.Shape().WriteKey("secrets").String(), "kms-v2/vault")
	// Fingerprints are compared across releases, so they are part of the format.
	fx.Same(t, "stored shape", r.Tracked.Running[len(r.Tracked.Running)-1], published.Shape())

	fx.Must(t, d.Save(r))
	var before, after map[string]any
	fx.Must(t, json.Unmarshal([]byte(stored), &before))
	fx.Must(t, json.Unmarshal([]byte(contentOf(t, filepath.Join(dir, recordFile))), &after))
	fx.Same(t, "record after a save", after, before)

	entries, err := d.Entries()
	fx.Must(t, err)
	var got []string
	for _, e := range entries {
		line := strings.Join(e.Keys["secrets"], " ") + ":"
		for _, event := range e.Events {
			line += " " + string(event.Kind)
		}
		got = append(got, line)
	}
	fx.Same(t, "history", got, []string{
		"aescbc/key1 identity: adopted restored",
		"aescbc/key1 secretbox/theirs identity: foreign",
		"kms-v2/vault aescbc/key1 identity: published",
		"identity kms-v2/vault aescbc/key1: approved",
	})
}

func TestANewerFormatIsRefusedAndLeftAlone(t *testing.T) {
	for _, name := range []string{memberFile, recordFile} {
		dir, newer := sample(t, "format1"), `{"version": 2, "id": 5, "live": []}`
		fx.Must(t, os.WriteFile(filepath.Join(dir, name), []byte(newer), 0o600))
		if _, err := Open(dir, ""); err == nil || !strings.Contains(err.Error(), "has format 2") {
			t.Errorf("%s: got %v", name, err)
		}
		fx.Same(t, name, contentOf(t, filepath.Join(dir, name)), newer)
	}
}

func TestADamagedRecordFallsBackOnTheHistory(t *testing.T) {
	for _, damage := range []string{"", "null", "{}", `{"version": 1, "live": {"evidence": "hash"}}`, `{"version": 1, "live": {"running": [{"rules": {"secrets": []}}]}}`} {
		dir := sample(t, "format1")
		var want Record
		fx.Must(t, json.Unmarshal([]byte(contentOf(t, filepath.Join(dir, recordFile))), &want))
		fx.Must(t, os.WriteFile(filepath.Join(dir, recordFile), []byte(damage), 0o600))
		d := open(t, dir)
		fx.Same(t, "reports of damage", len(d.Damage), 1)
		fx.Same(t, "record", d.Record(), Record{Version: Version, Published: want.Published})
		fx.Same(t, "file set aside", contentOf(t, filepath.Join(dir, recordFile+".damaged")), damage)
	}
}

func TestTheArchiveKnowsAndMendsDamage(t *testing.T) {
	d, data := open(t, t.TempDir()), []byte(fx.File(fx.Static("aescbc", "key1")))
	hash := config.Hash(data)
	fx.Must(t, d.Put(data))
	fx.Must(t, os.WriteFile(d.Path(hash), data[:len(data)-1], 0o600))
	out := filepath.Join(t.TempDir(), "out.yaml")
	if err := d.Export(hash, out); err == nil || !strings.Contains(err.Error(), "damaged") {
		t.Fatalf("exporting a damaged file: got %v", err)
	}
	fx.Must(t, d.Put(data))
	fx.Must(t, d.Export(hash, out))
	fx.Same(t, "exported file", contentOf(t, out), string(data))

	fx.Must(t, os.WriteFile(filepath.Join(d.path, HistoryFile), []byte(`{"kind":"publi`), 0o600))
	fx.Must(t, d.Log(Event{Kind: Approved, Hash: hash}))
	fx.Same(t, "history after a torn line", d.History(), []Event{{Kind: Approved, Hash: hash}})
}

func TestWriteFileKeepsTheLinkTheOwnerAndTheMode(t *testing.T) {
	dir := t.TempDir()
	target, link := filepath.Join(dir, "target"), filepath.Join(dir, "link")
	fx.Must(t, os.Symlink("target", link))
	fx.Must(t, WriteFile(link, []byte("one")))
	info, err := os.Lstat(target)
	fx.Must(t, err)
	fx.Same(t, "mode of a new file", info.Mode(), 0o600)

	owner := os.Geteuid()
	if owner == 0 {
		owner = 1234
	}
	fx.Must(t, os.Chown(target, owner, -1))
	fx.Must(t, os.Chmod(target, 0o440))
	fx.Must(t, WriteFile(link, []byte("two")))
	info, err = os.Lstat(target)
	fx.Must(t, err)
	fx.Same(t, "content", contentOf(t, target), "two")
	fx.Same(t, "mode", info.Mode(), 0o440)
	fx.Same(t, "owner", int(info.Sys().(*syscall.Stat_t).Uid), owner)
}

func TestOpenRemovesOnlyItsOwnLeftovers(t *testing.T) {
	dir := t.TempDir()
	kept := map[string]bool{".published.yaml5577006791947779410": false, ".published.yaml.swp": true, ".published.yaml2026": true, ".other5577006791947779410": true}
	for name := range kept {
		fx.Must(t, os.WriteFile(filepath.Join(dir, name), nil, 0o600))
	}
	open(t, dir)
	for name, want := range kept {
		_, err := os.Stat(filepath.Join(dir, name))
		fx.Same(t, "whether "+name+" is kept", err == nil, want)
	}
}
