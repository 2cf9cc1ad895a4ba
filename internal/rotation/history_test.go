package rotation

import (
	"fmt"
	"testing"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

func TestAKeysAgeCountsFromItsPromotion(t *testing.T) {
	archive, day := statedir.OpenArchive(t.TempDir()), func(n int) time.Time { return time.Date(2030, 1, n, 0, 0, 0, 0, time.UTC) }
	first := func(f *config.File) time.Time {
		return FirstSeen(f.Shape().WriteKeys(), archive.Lives(), ledger.Rotations{})[f.Shape().WriteKeys()[0]]
	}
	log := func(n int, kind statedir.EventKind, f *config.File) {
		fx.Must(t, archive.Put(f.Bytes()))
		fx.Must(t, archive.Log(statedir.Event{Time: day(n), Kind: kind, Hash: f.Hash()}))
	}
	log(1, statedir.Adopted, parse(t, "a"))
	log(2, statedir.Approved, parse(t, "b"))
	log(3, statedir.Published, parse(t, "a", "b"))
	fx.Equal(t, "the first key", first(parse(t, "a", "b")), day(1))
	log(4, statedir.Published, parse(t, "b", "a"))
	log(5, statedir.Published, parse(t, "b"))
	fx.Equal(t, "the second key", first(parse(t, "b")), day(4))
}

func TestAnAgeSurvivesARestoreAndNewMachines(t *testing.T) {
	b := newBench(t, ledger.Rotation{})
	b.stored.Current, b.cluster.Published = nil, b.cluster.Source
	key, installed := b.cluster.Published.Shape().WriteKeys()[0], b.now.Now()
	b.after(0)

	b.ages = ledger.Record{}
	b.Outdate()
	b.after(24 * time.Hour)
	fx.Equal(t, "start of the age after a restore", b.Ages().Since(key), installed)

	b.onMachine(t.TempDir(), Policy{})
	b.after(24 * time.Hour)
	fx.Equal(t, "start of the age on a new machine", b.Ages().Since(key), installed)

	// An earlier release kept no ages in etcd, but did keep the last rotation.
	b.ages, b.stored.Last = ledger.Record{}, &ledger.Rotation{Keys: []config.Key{key}, Started: installed, Completed: installed.Add(time.Hour)}
	b.onMachine(t.TempDir(), Policy{})
	b.after(24 * time.Hour)
	fx.Equal(t, "start of the age of a key that a rotation made", b.Ages().Since(key), installed.Add(time.Hour))
}

func TestOtherMembersLearnThatTheInstallerMadeAKey(t *testing.T) {
	in := Input{Now: saturday, WriteKeys: []config.Key{static}}
	fx.Equal(t, "whether an adopted key's age is exact", Learn(in).IsExact(static), false)
	maker := in
	maker.Made = Made([]statedir.Life{{Key: static, Made: saturday.Add(-time.Hour)}})
	in.Shared = Learn(in).with(Learn(maker))
	fx.Equal(t, "whether it is exact on another member", Learn(in).IsExact(static), true)
}

func TestMembersWithDifferentKeysAgreeOnTheAges(t *testing.T) {
	var shared Ages
	own := func(n int) Ages { return Ages{fmt.Sprint("key", n): {Seen: saturday.Add(time.Duration(n) * day)}} }
	for n := range keptAges + 10 {
		shared = shared.with(own(n)).with(own(n + 1))
		fx.Equal(t, "either writes them again", shared.with(own(n)).equal(shared) && shared.with(own(n+1)).equal(shared), true)
	}
	fx.Equal(t, "ages kept", len(shared), keptAges)
}
