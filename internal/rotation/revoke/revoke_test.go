package revoke

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

func parse(t *testing.T, providers ...string) *config.File {
	t.Helper()
	f, err := config.Parse([]byte(fx.File(providers...)))
	fx.Must(t, err)
	return f
}

// verdict is that on a step from published to source.
func verdict(t *testing.T, l *List, published, source *config.File) string {
	var step *plan.Step
	if source != published {
		step = &plan.Step{File: source, Changes: plan.Changes{Promoted: []string{source.Shape().WriteKey("secrets").String()}}}
	}
	if cause := l.Hold(t.Context(), plan.Input{Source: source, Published: published}, step); cause != nil {
		return fmt.Sprint(cause.Phase, " ", cause.Reason)
	}
	return "free"
}

func TestRevocationsOnlyAccumulate(t *testing.T) {
	e := testenv.StartEtcd(t, testenv.EtcdOptions{})
	store, err := ledger.NewStore(e.Dial())
	fx.Must(t, err)
	open := func(dir, member string) *List {
		l, err := Open(Config{StateDir: dir, Member: member, Store: store})
		fx.Must(t, err)
		return l
	}
	dirA, dirB := t.TempDir(), t.TempDir()
	a, b := open(dirA, "a"), open(dirB, "b")
	old, current := parse(t, fx.Static("aescbc", "old", "older"), fx.Identity), parse(t, fx.Static("aescbc", "new"))
	renamed := parse(t, strings.Replace(fx.Static("secretbox", "old"), `"old"`, "fresh", 1))
	const refused = "Refused KeyRevoked"

	fx.Equal(t, "before any revocation", verdict(t, b, current, old), "free")
	fx.Must(t, b.Sync(t.Context()))
	record, err := store.Get(t.Context(), Records+"b")
	fx.Must(t, err)
	fx.Equal(t, "revision of a record that nobody needs", record.Revision, 0)

	added, err := a.Revoke(t.Context(), []config.Shape{old.Shape(), current.Shape()}, current.Shape(), time.Now())
	fx.Must(t, err)
	fx.Equal(t, "revoked", fmt.Sprint(added), "[aescbc/old aescbc/older]")
	fx.Equal(t, "members that lack the list", fmt.Sprint(a.Lacking([]string{"a", "b", "released"})), "[b released]")
	fx.Equal(t, "on a peer that has not been told", verdict(t, b, current, old), refused)
	fx.Equal(t, "under another name and provider", verdict(t, b, current, renamed), refused)
	fx.Equal(t, "as a first publish", verdict(t, b, nil, old), refused)
	fx.Equal(t, "as a reader", verdict(t, b, current, parse(t, fx.Static("aescbc", "new", "old"))), "free")
	fx.Equal(t, "before the new source arrives", verdict(t, b, old, old), "Waiting KeyRevoked")
	fx.Equal(t, "on the way to it", verdict(t, b, old, current), "free")
	fx.Must(t, b.Sync(t.Context()))
	fx.Must(t, a.Sync(t.Context()))
	fx.Equal(t, "members that lack the list", fmt.Sprint(a.Lacking([]string{"a", "b", "released"})), "[released]")

	first := &plan.Step{File: parse(t, fx.Static("aescbc", "old", "new"))}
	fx.Contains(t, fmt.Sprint(b.Hold(t.Context(), plan.Input{Source: current}, first)), "the next step would write secrets with the revoked key")
	fx.Equal(t, "a stage step while it still writes", b.Hold(t.Context(), plan.Input{Source: current, Published: old}, first), nil)

	// Only the oldest member has had the first key.
	dir, ancient := t.TempDir(), parse(t, fx.Static("aescbc", "ancient"))
	for i, f := range []*config.File{ancient, old, current} {
		archive := statedir.OpenArchive(dir)
		fx.Must(t, archive.Put(f.Bytes()))
		fx.Must(t, archive.Log(statedir.Event{Time: time.Unix(int64(i+1), 0), Kind: statedir.Published, Hash: f.Hash()}))
	}
	fx.Must(t, open(dir, "oldest").Sync(t.Context()))
	fx.Equal(t, "a key that the revoking member never saw", verdict(t, a, current, ancient), refused)
	fx.Equal(t, "the new key", verdict(t, a, old, current), "free")

	e.DeletePrefix("/keyturn/") // as a restore does
	b = open(dirB, "b")
	fx.Equal(t, "after a restore and a restart", verdict(t, b, current, old), refused)
	fx.Must(t, b.Sync(t.Context()))
	fx.Equal(t, "on a new machine", verdict(t, open(t.TempDir(), "c"), current, old), refused)
	fx.Must(t, os.WriteFile(filepath.Join(dirA, fileName), []byte("{"), 0o600))
	a = open(dirA, "a")
	fx.Contains(t, fmt.Sprint(a.Damage), "set aside")
	fx.Equal(t, "after damage to the disk", verdict(t, a, current, old), refused)

	replace := func(data string) {
		record, err := store.Get(t.Context(), Records+"b")
		fx.Must(t, err)
		_, err = store.Put(t.Context(), record.Name, []byte(data), record.Revision)
		fx.Must(t, err)
	}
	replace("damaged")
	fx.Must(t, b.Sync(t.Context()))
	fx.Equal(t, "after damage to etcd", verdict(t, open(t.TempDir(), "d"), current, old), refused)
	replace(`{"version": 2, "keys": []}`)
	fx.Equal(t, "under a newer format", verdict(t, a, old, current), "Waiting "+string(status.LedgerUnreadable))
}
