package daemon

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/rotation/schedule"
	"github.com/keyturn-project/keyturn/internal/statedir"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

func TestSampleOfTheAges(t *testing.T) {
	d := &daemon{Config: Config{StateDir: t.TempDir(), Schedule: schedule.Policy{Every: time.Hour}}}
	var err error
	d.dir, err = statedir.Open(d.StateDir, "")
	fx.Must(t, err)
	defer d.dir.Close()
	fx.Must(t, d.wireSchedule())

	at, static := time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC), parse(t, "key1").Shape().WriteKey("secrets")
	want := schedule.Learn(schedule.Input{
		Now: at, WriteKeys: []config.Key{static, {Provider: config.KMSv2, Name: "vault"}},
		FirstSeen: map[config.Key]time.Time{static: at.Add(-time.Hour)}, Last: schedule.Rotation{Completed: at, Keys: []config.Key{static}},
	})
	fx.Must(t, d.scheduler.save(want))
	path := filepath.Join(d.StateDir, "ages.json")
	written, err := os.ReadFile(path)
	fx.Must(t, err)
	fx.Must(t, os.WriteFile(path, fx.JSONSample(t, "format1/ages.json", written), 0o600))
	fx.Must(t, d.wireSchedule())
	fx.Same(t, "ages", d.scheduler.ages(), want)

	fx.Must(t, os.WriteFile(path, []byte(`{"version": 2, "ages": []}`), 0o600))
	fx.Contains(t, fmt.Sprint(d.wireSchedule()), "ages.json has format 2")
}
