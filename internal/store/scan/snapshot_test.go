package scan

import (
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/keyturn-project/keyturn/internal/testenv"
)

func readFile(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func openFile(t *testing.T, path string, opts SnapshotOptions) (*Snapshot, error) {
	t.Helper()
	file, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	return OpenSnapshot(file, path, opts)
}

func TestSnapshot(t *testing.T) {
	t.Parallel()
	e := testenv.StartEtcd(t, testenv.EtcdOptions{})
	load(t, e, cbc, testenv.Secrets{Count: 300, Size: 100})
	load(t, e, gcm, testenv.Secrets{Count: 100, Size: 100}) // newer revisions of the first 100
	store(t, e, box, "secrets/gone/1", "secrets/back/1")
	e.DeletePrefix("/registry/secrets/gone/")
	e.DeletePrefix("/registry/secrets/back/")
	store(t, e, gcm, "secrets/back/1", "gadgets/1")
	opts := Options{Config: parse(t, "secrets", gcm)}
	live := mustRun(t, Etcd(e.Dial()), opts)
	wantUsage(t, live.Usage, "aesgcm/new 1 0", "secrets aescbc/old 200 200", "secrets aesgcm/new 101 0")
	backup := filepath.Join(t.TempDir(), "backup.db")
	e.Snapshot(backup)
	whole := readFile(t, backup)
	bare := whole[:len(whole)-32]

	scanFile := func(path, prefix string) (*Result, error) {
		s, err := openFile(t, path, SnapshotOptions{Prefix: prefix})
		if err != nil {
			return nil, err
		}
		defer func() { _ = s.Close() }()
		return Run(t.Context(), s, opts)
	}
	sameAsLive := func(t *testing.T, path string) {
		before := readFile(t, path)
		if got, err := scanFile(path, ""); err != nil || !reflect.DeepEqual(got, live) {
			t.Errorf("got %+v, %v\nwant %+v", got, err, live)
		}
		if !bytes.Equal(before, readFile(t, path)) {
			t.Error("the scan changed the file")
		}
	}

	t.Run("backup", func(t *testing.T) { sameAsLive(t, backup) })
	t.Run("other prefix", func(t *testing.T) {
		if got, err := scanFile(backup, "/other"); err != nil || !got.Empty {
			t.Errorf("got %+v, %v", got, err)
		}
	})
	t.Run("member's database", func(t *testing.T) {
		path := filepath.Join(e.Members[0].DataDir, "member", "snap", "db")
		result, err := scanFile(path, "")
		wantError(t, result, err, "running etcd")
		e.Stop()
		sameAsLive(t, path)
	})

	t.Run("bad files", func(t *testing.T) {
		file := func(data []byte) string { return testenv.WriteFile(t, "file", data) }
		flipped := slices.Clone(whole)
		flipped[len(flipped)/2] ^= 1
		otherBolt := filepath.Join(t.TempDir(), "bolt")
		db, err := bbolt.Open(otherBolt, 0o600, nil)
		if err != nil || db.Close() != nil {
			t.Fatal("cannot make the files", err)
		}
		for path, want := range map[string]string{
			file(whole[:len(whole)-1]):          "truncated",
			file(whole[:len(whole)/2]):          "truncated",
			file(bare[:len(bare)-4096]):         "truncated",
			file(bare[:8192]):                   "truncated",
			file(bare[:512]):                    "truncated",
			file(bare[:8192+32]):                "checksum",
			file(flipped):                       "checksum",
			file(nil):                           "not an etcd snapshot",
			file([]byte(configText("secrets"))): "not an etcd snapshot",
			otherBolt:                           "not an etcd snapshot",
		} {
			result, err := scanFile(path, "")
			wantError(t, result, err, path, want)
		}
	})

	// With no checksum, only the structure can give a lost page away.
	t.Run("lost pages", func(t *testing.T) {
		random, refused := rand.New(rand.NewPCG(1, 2)), 0
		for range 30 {
			damaged := slices.Clone(bare)
			clear(damaged[4096*(2+random.IntN(len(bare)/4096-2)):][:4096])
			got, err := scanFile(testenv.WriteFile(t, "db", damaged), "")
			if err != nil {
				refused++
			} else if !reflect.DeepEqual(got.Usage, live.Usage) {
				t.Fatalf("a damaged file gave %+v", got.Usage)
			}
		}
		if refused == 0 {
			t.Error("no damage was noticed")
		}
	})
}
