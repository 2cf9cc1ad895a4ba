package kms_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"k8s.io/apiserver/pkg/storage/value/encrypt/envelope/kmsv2"

	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/kms"
	"github.com/keyturn-project/keyturn/kms/kmstest"
)

func TestCheckIsFreshAndProvesDecrypt(t *testing.T) {
	enableV1(t)
	for _, version := range []string{"v1", "v2"} {
		t.Run(version, func(t *testing.T) {
			writer, reader := fx.Plugin(t), fx.Plugin(t)
			set := load(t, fx.Header+fx.Block("*.", fx.KMS(version, "w", writer, time.Minute), fx.KMS(version, "r", reader, time.Minute)))
			expect := func(writerOK, readerOK bool) {
				t.Helper()
				h := set.Check(t.Context())
				if len(h) != 2 || h[0].Provider != "kms-"+version+"/w" || h[0].Latency <= 0 || (h[0].Err == nil) != writerOK || (h[1].Err == nil) != readerOK {
					t.Fatalf("got %+v", h)
				}
			}
			expect(true, true)
			writer.DenyDecrypt(true)
			fx.Write(t, set) // from the cache, which is why a round trip proves nothing
			expect(false, true)
			writer.DenyDecrypt(false)
			reader.Stop()
			expect(true, false)

			cancelled, cancel := context.WithCancel(t.Context())
			cancel()
			set.Check(cancelled)
			expect(true, false) // upstream would have cached that failure

			set.Close()
			expect(false, false)
		})
	}
}

func TestCheckOfOneProviderCostsThreeCalls(t *testing.T) {
	a, b := fx.Plugin(t), fx.Plugin(t)
	set := load(t, fx.File(fx.KMS("v2", "a", a, time.Minute), fx.KMS("v2", "b", b, time.Minute)))
	set.Check(t.Context())
	a.SetKeyID("key-2")
	beforeA, beforeB := a.Calls(), b.Calls()

	if h := set.Check(t.Context(), "kms-v2/a"); len(h) != 1 || h[0].Err != nil || h[0].KeyID != "key-2" {
		t.Errorf("got %+v", h)
	}
	want := kmstest.Calls{Status: beforeA.Status + 1, Encrypt: beforeA.Encrypt + 1, Decrypt: beforeA.Decrypt + 1}
	if a.Calls() != want || b.Calls() != beforeB {
		t.Errorf("calls: a %+v, want %+v; b %+v, want %+v", a.Calls(), want, b.Calls(), beforeB)
	}
}

func TestProvidersAreCheckedSideBySide(t *testing.T) {
	a, b := fx.Plugin(t), fx.Plugin(t)
	set := load(t, fx.File(fx.KMS("v2", "a", a, time.Hour), fx.KMS("v2", "b", b, time.Hour)))
	a.SetHung(true)
	done := make(chan []kms.Health)
	go func() { done <- set.Check(t.Context()) }()
	testenv.Eventually(t, func() error {
		if b.Calls().Decrypt == 0 {
			return errors.New("b is waiting for a")
		}
		return nil
	})
	a.SetHung(false)
	for _, h := range <-done {
		fx.Must(t, h.Err)
	}
}

func TestSetLoadedDuringAnOutageIsStale(t *testing.T) {
	for _, before := range []string{"", fx.Static("aesgcm", "writer")} {
		p := fx.Plugin(t)
		content := fx.File(before, fx.KMS("v2", "p", p, time.Minute))
		p.SetKeyID("") // fails upstream's priming without a timeout to wait for
		set := load(t, content)
		p.SetKeyID("key-1")
		if err := set.Check(t.Context())[0].Err; !errors.Is(err, kms.ErrStale) {
			t.Errorf("got %v, want ErrStale", err)
		}
		fx.Must(t, load(t, content).Check(t.Context())[0].Err)
	}
}

func TestSetWithAnExpiredSeedIsStale(t *testing.T) {
	set := load(t, fx.File(fx.KMS("v2", "expiring", fx.Plugin(t), time.Minute)))
	fx.Must(t, set.Check(t.Context())[0].Err)
	defer kmsv2.SetNowFuncForTests("expiring", func() time.Time { return time.Now().Add(4 * time.Minute) })()
	if err := set.Check(t.Context())[0].Err; !errors.Is(err, kms.ErrStale) {
		t.Errorf("got %v, want ErrStale", err)
	}
}

// After an outage the set's own connection backs off. It must not be called
// healthy before it can read a value that it has no cached key for.
func TestHealthyAfterAnOutageMeansColdReadsWork(t *testing.T) {
	enableV1(t)
	for _, version := range []string{"v1", "v2"} {
		p := fx.Plugin(t)
		content := fx.File(fx.KMS(version, "p", p, time.Minute))
		set, cold := load(t, content), fx.Write(t, load(t, content))
		fx.Must(t, set.Check(t.Context())[0].Err)

		p.Stop()
		read := make(chan error, 1)
		go func() { // makes the connection try, fail and back off
			_, _, err := set.TransformerForResource(fx.Secrets).TransformFromStorage(t.Context(), cold, fx.Path)
			read <- err
		}()
		time.Sleep(50 * time.Millisecond)
		fx.Must(t, p.Restart())

		var decrypts int
		testenv.Eventually(t, func() error {
			decrypts = p.Calls().Decrypt
			if err := set.Check(t.Context())[0].Err; err != nil {
				return fmt.Errorf("%s: %w", version, err)
			}
			return nil
		})
		if n := p.Calls().Decrypt - decrypts; n < 2 {
			t.Errorf("%s: healthy after %d Decrypt calls, so none came from the set itself", version, n)
		}
		<-read
	}
}
