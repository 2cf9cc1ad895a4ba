package daemon

import (
	"testing"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/statedir"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

func TestAKeysAgeCountsFromItsPromotion(t *testing.T) {
	archive, day := statedir.OpenArchive(t.TempDir()), func(n int) time.Time { return time.Date(2030, 1, n, 0, 0, 0, 0, time.UTC) }
	var history writeKeyHistory
	log := func(n int, kind statedir.EventKind, f *config.File) {
		fx.Must(t, archive.Put(f.Bytes()))
		fx.Must(t, archive.Log(statedir.Event{Time: day(n), Kind: kind, Hash: f.Hash()}))
	}
	log(1, statedir.Adopted, parse(t, "a"))
	log(2, statedir.Approved, parse(t, "b"))
	log(3, statedir.Published, parse(t, "a", "b"))
	fx.Equal(t, "the first key", history.since(archive, parse(t, "a", "b"))["secrets"], day(1))
	log(4, statedir.Published, parse(t, "b", "a"))
	log(5, statedir.Published, parse(t, "b"))
	fx.Equal(t, "the second key", history.since(archive, parse(t, "b"))["secrets"], day(4))
}
