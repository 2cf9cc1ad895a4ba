package kmswatch

import (
	"fmt"
	"testing"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/kmsplugin/kmsclient"
	"github.com/keyturn-project/keyturn/internal/store/scan"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/kms/kmstest"
)

// stored returns the samples of a plugin that has written under key-1 to key-n,
// and a function that runs one round.
func stored(t *testing.T, n int) (*kmstest.Plugin, func(keyID string) bool) {
	p := fx.Plugin(t)
	file, err := config.Parse([]byte(fx.File(fx.KMS("v2", "vault", p, time.Minute))))
	fx.Must(t, err)
	entry := file.KMSEntries()[0]
	client, err := kmsclient.Dial(entry)
	fx.Must(t, err)
	defer client.Close()
	var result scan.Result
	for i := 1; i <= n; i++ {
		p.SetKeyID(fmt.Sprint("key-", i))
		sealed, err := client.Encrypt(t.Context(), []byte("seed"))
		fx.Must(t, err)
		result.Wrapped = append([]scan.Wrapped{{Key: entry.Key.Named(), Sealed: sealed, Revision: int64(i)}}, result.Wrapped...)
	}
	var s samples
	s.keep(&result)
	return p, func(keyID string) bool { return s.anyRefused(t.Context(), map[config.Entry]string{entry: keyID}) }
}

func TestARoundCostsTwoCallsAndAlwaysTriesTheOldestKey(t *testing.T) {
	p, round := stored(t, 12)
	want := p.Calls()
	for range 5 {
		fx.Equal(t, "refused", round("key-12"), false)
		want.Decrypt += 2
		fx.Equal(t, "calls", p.Calls(), want)
	}
	p.SetMinKeyID("key-2")
	fx.Equal(t, "refused", round("key-12"), true)
	fx.Equal(t, "refused a second time", round("key-12"), false)
}

func TestAKeyWithNothingStoredAtTheLastScanIsWatchedToo(t *testing.T) {
	p, round := stored(t, 0)
	fx.Equal(t, "refused", round("key-1"), false)
	p.SetKeyID("key-2")
	p.SetMinKeyID("key-2")
	fx.Equal(t, "refused", round("key-1"), true)
}

func TestAnOutageIsNoRefusal(t *testing.T) {
	p, round := stored(t, 1)
	p.Stop()
	fx.Equal(t, "refused", round("key-1"), false)
}
