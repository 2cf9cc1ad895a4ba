package scan

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"testing"

	"github.com/keyturn-project/keyturn/internal/config/resource"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

func TestKineDatabase(t *testing.T) {
	t.Parallel()
	e := testenv.StartEtcd(t, testenv.EtcdOptions{Kine: true, Flags: []string{"--compact-min-retain=0"}})
	files := func() (main, log []byte) {
		e.Kill()
		main, err := os.ReadFile(e.SQLite())
		fx.Must(t, err)
		log, err = os.ReadFile(e.SQLite() + LogSuffix)
		fx.Must(t, err)
		e.Start()
		return main, log
	}
	open := func(main, log []byte, salvage bool) (*Snapshot, error) {
		file, err := os.Open(testenv.WriteFile(t, "state.db", main))
		fx.Must(t, err)
		logFile, err := os.Open(testenv.WriteFile(t, "log", log))
		fx.Must(t, err)
		defer func() { _ = logFile.Close() }()
		s, err := OpenSnapshot(file, "state.db", SnapshotOptions{Log: logFile, Salvage: salvage})
		if err == nil {
			t.Cleanup(func() { fx.Must(t, s.Close()) })
		}
		return s, err
	}
	mustOpen := func(main, log []byte, salvage bool) *Snapshot {
		t.Helper()
		s, err := open(main, log, salvage)
		fx.Must(t, err)
		return s
	}
	opts := Options{Config: parse(t, "secrets", cbc, identity)}

	e.LoadSecrets(testenv.Secrets{Count: 300, Size: 1000})
	load(t, e, cbc, testenv.Secrets{Count: 300, Size: 1000})
	e.Compact()
	files() // kine vacuums as it starts,
	files() // and moves its log into the database
	store(t, e, cbc, "secrets/a/late", "secrets/a/gone")
	e.DeletePrefix("/registry/secrets/a/gone")
	main, log := files()

	t.Run("the log has the latest writes", func(t *testing.T) {
		fx.Equal(t, "IsSnapshot", IsSnapshot(main), true)
		fx.Equal(t, "IsLog", IsLog(log), true)
		wantUsage(t, mustRun(t, mustOpen(main, log, false), opts).Usage, "secrets aescbc/old 301 0")
		wantUsage(t, mustRun(t, mustOpen(main, nil, false), opts).Usage, "secrets aescbc/old 300 0")
		wantUsage(t, mustRun(t, mustOpen(main, log, false).At(0, true), opts).Usage, "secrets aescbc/old 1 0")
		// A log that was cut in a write still has those before it.
		wantUsage(t, mustRun(t, mustOpen(main, log[:len(log)-100], false), opts).Usage, "secrets aescbc/old 302 0")
	})

	t.Run("a row keeps the value that it replaced", func(t *testing.T) {
		s := mustOpen(main, log, false)
		var history string
		fx.Must(t, s.History(func(o resource.Object) bool { return o.Name == testenv.SecretName(7) }, func(v Version) error {
			history += fmt.Sprint(v.Key, " ", v.State, ";")
			return nil
		}))
		fx.Equal(t, "history", history, "identity replaced;aescbc/old current;")
		residue, err := s.residue(t.Context(), opts)
		fx.Must(t, err)
		fx.Equal(t, "old values", residue.Rows[0].OldRevisions, 300)
	})

	t.Run("damage is refused, and salvaged", func(t *testing.T) {
		const page = 4096
		holed := bytes.Clone(main)
		at := bytes.Index(holed, []byte(testenv.SecretName(150)+"\x12")) / page * page
		clear(holed[at : at+page])
		for name, data := range map[string][]byte{"a hole": holed, "cut short": main[:at]} {
			_, err := open(data, nil, false)
			fx.Contains(t, fmt.Sprint(name, err), "damaged")
		}
		s := mustOpen(holed, nil, true)
		if got := mustRun(t, s, opts).Usage[0].Objects; got < 295 || got >= 300 || s.Condition().Gaps != 1 {
			t.Errorf("salvaged %d objects, in %+v", got, s.Condition())
		}
		for cut := 17; cut < len(main); cut += 37_003 {
			if _, err := open(main[:cut], nil, false); err == nil {
				t.Errorf("the first %d bytes passed for a database", cut)
			}
		}
	})

	t.Run("another program's database is none", func(t *testing.T) {
		other := bytes.ReplaceAll(main, []byte("kine"), []byte("mine"))
		fx.Equal(t, "IsSnapshot", IsSnapshot(other), false)
		_, err := open(other, nil, false)
		fx.Equal(t, "foreign", errors.Is(err, ErrForeign), true)
	})
}
