package rotation

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

func TestSampleOfTheAges(t *testing.T) {
	stateDir := t.TempDir()
	dir, err := statedir.Open(stateDir, "")
	fx.Must(t, err)
	defer dir.Close()

	at, static := time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC), parse(t, "key1").Shape().WriteKey("secrets")
	want := Learn(Input{
		Now: at, WriteKeys: []config.Key{static, {Provider: config.KMSv2, Name: "vault"}},
		FirstSeen: map[config.Key]time.Time{static: at.Add(-time.Hour)}, Last: Rotation{Completed: at, Keys: []config.Key{static}},
	})
	fx.Must(t, writeAges(dir, want))
	path := filepath.Join(stateDir, "ages.json")
	written, err := os.ReadFile(path)
	fx.Must(t, err)
	fx.Must(t, os.WriteFile(path, fx.JSONSample(t, "format1/ages.json", written), 0o600))
	read, err := readAges(dir)
	fx.Must(t, err)
	fx.Same(t, "ages on disk", read, want)
	inEtcd, err := agesFormat.Encode(storedAges{statedir.Version, want}, nil)
	fx.Must(t, err)
	records, err := Load(t.Context(), &bench{ages: ledger.Record{Data: fx.JSONSample(t, "format1/ages.json", inEtcd), Revision: 1}})
	fx.Must(t, err)
	fx.Same(t, "ages in etcd", records.Ages, want)

	fx.Must(t, os.WriteFile(path, []byte(`{"version": 2, "ages": []}`), 0o600))
	_, err = readAges(dir)
	fx.Contains(t, fmt.Sprint(err), "ages.json has format 2")
}

func TestSampleOfTheAgeOfAnInstallersKey(t *testing.T) {
	at, key := time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC), parse(t, "key1").Shape().WriteKey("secrets")
	want := Ages{idOf(key): {Seen: at, Made: at.Add(-time.Minute)}}
	written, err := agesFormat.Encode(storedAges{statedir.Version, want}, nil)
	fx.Must(t, err)
	records, err := Load(t.Context(), &bench{ages: ledger.Record{Data: fx.JSONSample(t, "format1/ages-made.json", written), Revision: 1}})
	fx.Must(t, err)
	fx.Same(t, "ages", records.Ages, want)
}
