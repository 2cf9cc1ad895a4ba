package revoke

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

func TestSamples(t *testing.T) {
	const key = "/keyturn/records/registry#revoked/cp1"
	e := testenv.StartEtcd(t, testenv.EtcdOptions{})
	store, err := ledger.NewStore(e.Dial())
	fx.Must(t, err)
	open := func(dir, member string) *List {
		l, err := Open(Config{StateDir: dir, Member: member, Store: store})
		fx.Must(t, err)
		return l
	}
	want := Revocation{"aescbc/old", time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC), "cp1"}
	found := func(l *List) Revocation {
		revocation, _ := l.Find(parse(t, fx.Static("aesgcm", "old")).Shape().WriteKey("secrets"))
		return revocation
	}

	dir := t.TempDir()
	old, next := parse(t, fx.Static("aescbc", "old")), parse(t, fx.Static("aescbc", "new"))
	_, err = open(dir, "cp1").Revoke(t.Context(), []config.Shape{old.Shape()}, next.Shape(), want.Time)
	fx.Must(t, err)
	written, err := os.ReadFile(filepath.Join(dir, "revoked.json"))
	fx.Must(t, err)

	onDisk := testenv.WriteFile(t, "revoked.json", fx.JSONSample(t, "format1/revoked.json", written))
	fx.Equal(t, "from the disk", found(open(filepath.Dir(onDisk), "cp1")), want)
	_, err = Open(Config{StateDir: filepath.Dir(testenv.WriteFile(t, "revoked.json", `{"version": 2, "keys": []}`))})
	fx.Contains(t, fmt.Sprint(err), "has format 2")

	e.Put(key, fx.JSONSample(t, "format1/record.json", e.Get(key)))
	peer := open(t.TempDir(), "cp2")
	fx.Must(t, peer.Sync(t.Context()))
	fx.Equal(t, "from etcd", found(peer), want)
	e.Put(key, []byte(`{"version": 2, "keys": []}`))
	fx.Contains(t, fmt.Sprint(peer.Sync(t.Context())), "cp1's list of revoked keys has format 2")
}
