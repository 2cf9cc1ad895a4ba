package statedir

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/gate/confirm"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

var sampleTime = time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)

func sampleConfig(t *testing.T, names ...string) *config.File {
	f, err := config.Parse([]byte(fx.File(fx.Static("aescbc", names...))))
	fx.Must(t, err)
	return f
}

// useSample puts the sample of a file in place of what has just been written to it.
// These samples have all that format 1 has gained since those in testdata/format1.
func useSample(t *testing.T, dir, name string) {
	t.Helper()
	path := filepath.Join(dir, name)
	stored := fx.JSONSample(t, filepath.Join("format1-extended", name), []byte(contentOf(t, path)))
	fx.Must(t, os.WriteFile(path, stored, 0o600))
}

func TestSampleOfTheRecord(t *testing.T) {
	dir, f := t.TempDir(), sampleConfig(t, "key1")
	counters := &confirm.Counters{Started: sampleTime, Reloads: 2, Failures: 1, ReportsHash: true}
	want := Record{
		Version: 1, Published: f.Hash(), Overwritten: []string{f.Hash()},
		Pending: &Pending{Hash: sampleConfig(t, "key1", "key2").Hash(), Stamp: "12@34", StillOverwritten: true},
		Etcd:    EtcdVerdict{Servers: "https://127.0.0.1:2379", Proved: true},
		Tracked: confirm.Record{
			Server: plan.Server{Running: []config.Shape{plan.Unknown, f.Shape()}},
			Given:  true, PublishedAt: sampleTime, Origin: confirm.Foreign, Latest: counters, Before: counters,
			Unpublished: &confirm.Unpublished{Hash: sampleConfig(t, "key2").Hash(), Started: sampleTime, Source: true},
		},
	}
	d := open(t, dir)
	fx.Must(t, d.Save(want))
	d.Close()
	useSample(t, dir, "state.json")
	fx.Same(t, "record", open(t, dir).Record(), want)
}

func TestSampleOfThePublishedFilesAccess(t *testing.T) {
	const name = "published-access.json"
	dir := t.TempDir()
	d := open(t, dir)
	d.remember(access{Version: Version, UID: 1234, GID: 5678, Mode: 0o640})
	d.Close()
	useSample(t, dir, name)
	d = open(t, dir)
	fx.Same(t, "access", d.access, &access{Version: 1, UID: 1234, GID: 5678, Mode: 0o640})
	d.Close()

	fx.Must(t, os.WriteFile(filepath.Join(dir, name), []byte(`{"version": 2, "mode": "rw"}`), 0o600))
	_, err := Open(dir, "")
	fx.Contains(t, fmt.Sprint(err), name+" has format 2")
}

func TestSampleOfATombstone(t *testing.T) {
	dir, buried, rest := t.TempDir(), sampleConfig(t, "key1", "key2"), sampleConfig(t, "key2")
	want := Tombstone{
		Version: 1, Shape: buried.Shape(), Archived: sampleTime, Destroyed: sampleTime.Add(time.Hour),
		Key: buried.Shape().WriteKey("secrets"), Rest: rest.Hash(),
	}
	archive := OpenArchive(dir)
	fx.Must(t, archive.Put(buried.Bytes()))
	fx.Must(t, archive.Bury(Item{Hash: buried.Hash(), Archived: want.Archived, File: buried}, want.Key, rest.Bytes(), want.Destroyed))
	name := "archive/" + strings.TrimPrefix(buried.Hash(), "sha256:") + ".destroyed.json"
	useSample(t, dir, name)
	got, err := OpenArchive(dir).Tombstones()
	fx.Must(t, err)
	fx.Same(t, "tombstones", got, []Tombstone{want})

	fx.Must(t, os.WriteFile(filepath.Join(dir, name), []byte(`{"version": 2, "shape": []}`), 0o600))
	_, err = OpenArchive(dir).Entries()
	fx.Contains(t, fmt.Sprint(err), "has format 2")
}

// The history has the version of its directory. Within that, a line may be of a
// kind that a release does not know, and then tells it nothing of any key.
func TestSampleOfTheHistory(t *testing.T) {
	dir, f := t.TempDir(), sampleConfig(t, "key2")
	rotation := &ledger.Rotation{
		Member: "cp1", By: "alice", Keys: f.Shape().Keys("secrets"), From: map[string]string{"kms-v2/vault": "v1"}, Output: true,
		Started: sampleTime, Completed: sampleTime.Add(time.Minute), ScanRevision: 77,
	}
	keyID := status.KeyID{Provider: "kms-v2/vault", ID: "v2", Since: sampleTime}
	want := []Event{
		{Time: sampleTime, Kind: NewKeyID, KeyID: &keyID},
		{Time: sampleTime, Kind: RotationStarted, Rotation: rotation},
		{Time: sampleTime, Kind: Published, Hash: f.Hash(), Detail: "write aescbc/key2", Revision: 70},
		{Time: sampleTime, Kind: Revoked, Detail: "aescbc/key1 may never write again, as asked on cp1"},
		{Time: sampleTime, Kind: Rewritten, Objects: 1204, Revision: 77},
		{Time: rotation.Completed, Kind: RotationCompleted, Rotation: rotation},
	}
	archive := OpenArchive(dir)
	fx.Must(t, archive.Put(f.Bytes()))
	for _, event := range want {
		fx.Must(t, archive.Log(event))
	}
	useSample(t, dir, "history.jsonl")
	fx.Same(t, "history", OpenArchive(dir).History(), want)

	later := sampleConfig(t, "key3")
	fx.Must(t, archive.Put(later.Bytes()))
	fx.Must(t, archive.Log(Event{Time: sampleTime, Kind: "of-a-later-release", Hash: later.Hash()}))
	fx.Same(t, "lives", OpenArchive(dir).Lives(), []Life{{Key: rotation.Keys[0], Added: sampleTime, Promoted: sampleTime, Original: true,
		Past: []Milestone{{sampleTime, KeyAdded}, {sampleTime, KeyPromoted}}}})
}

func TestSampleOfAKeyDestroyedTwice(t *testing.T) {
	dir, f := t.TempDir(), sampleConfig(t, "key1")
	archive, key := OpenArchive(dir), f.Shape().WriteKey("secrets")
	for _, at := range []time.Time{sampleTime, sampleTime.Add(time.Hour)} {
		fx.Must(t, archive.Put(f.Bytes()))
		fx.Must(t, archive.Bury(Item{Hash: f.Hash(), Archived: sampleTime, File: f}, key, nil, at))
	}
	written, err := os.ReadFile(archive.tombstonePath(f.Hash()))
	fx.Must(t, err)
	fx.Must(t, os.WriteFile(archive.tombstonePath(f.Hash()), fx.JSONSample(t, "destroyed-twice1.json", written), 0o600))
	entry, err := archive.Find(f.Hash())
	fx.Must(t, err)
	fx.Same(t, "events", entry.Events, []Event{
		{Time: sampleTime, Kind: Destroyed, Hash: f.Hash(), Detail: key.String()},
		{Time: sampleTime.Add(time.Hour), Kind: Destroyed, Hash: f.Hash(), Detail: key.String()},
	})
}

func TestSampleOfAKeyThatTheInstallerMade(t *testing.T) {
	dir, f := t.TempDir(), sampleConfig(t, "key1")
	archive, path := OpenArchive(dir), filepath.Join(dir, HistoryFile)
	fx.Must(t, archive.Put(f.Bytes()))
	fx.Must(t, archive.Log(Event{Time: sampleTime, Kind: KeyMade, Key: new(f.Shape().WriteKey("secrets"))}))
	fx.Must(t, archive.Log(Event{Time: sampleTime.Add(time.Minute), Kind: Published, Hash: f.Hash()}))
	fx.Must(t, os.WriteFile(path, fx.JSONSample(t, "key-made1.jsonl", []byte(contentOf(t, path))), 0o600))
	fx.Equal(t, "when the key was made", archive.Lives()[0].Made, sampleTime)
}
