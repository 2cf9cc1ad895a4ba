package reloader_test

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/kms"
	"github.com/keyturn-project/keyturn/reloader"
)

func expectUnavailable(ctx context.Context, t *testing.T, h *harness) {
	t.Helper()
	transformer := h.TransformerForResource(fx.Secrets)
	stored, writeErr := transformer.TransformToStorage(ctx, []byte("hello"), fx.Path)
	plain, _, readErr := transformer.TransformFromStorage(ctx, []byte("hello"), fx.Path)
	for _, err := range []error{writeErr, readErr} {
		if seconds, _ := apierrors.SuggestsClientDelay(err); !apierrors.IsServiceUnavailable(err) || seconds < 1 || stored != nil || plain != nil {
			t.Errorf("got %q, %q, %#v", stored, plain, err)
		}
	}
	if h.Check(nil) == nil {
		t.Error("reported healthy")
	}
}

func TestNoConfigIsNeverPlaintext(t *testing.T) {
	t.Parallel()
	expectUnavailable(t.Context(), t, start(t, reloader.Config{StartupHold: 10 * time.Millisecond}, "nonsense"))

	h := start(t, reloader.Config{StartupHold: time.Hour}, "")
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	expectUnavailable(ctx, t, h)

	time.AfterFunc(50*time.Millisecond, func() { h.put(version(0)) })
	if stored := fx.Write(t, h); !bytes.HasPrefix(stored, []byte("k8s:enc:aesgcm:v1:key0:")) {
		t.Errorf("a held call stored %q", stored)
	}
	h.stop()
	expectUnavailable(t.Context(), t, h)

	h = start(t, reloader.Config{StartupHold: time.Hour}, "")
	time.AfterFunc(50*time.Millisecond, h.stop)
	expectUnavailable(t.Context(), t, h)
}

func descriptors(t *testing.T) int {
	t.Helper()
	entries, err := os.ReadDir("/proc/self/fd")
	fx.Must(t, err)
	return len(entries)
}

func TestOldSetClosesWhenItsCallsEnd(t *testing.T) {
	p := fx.Plugin(t)
	content := fx.File(fx.KMS("v2", "p", p, time.Hour))
	other, err := kms.Load(t.Context(), parse(t, content))
	fx.Must(t, err)
	defer other.Close()
	cold := fx.Write(t, other)

	h := start(t, anyChange(reloader.Config{ProbeInterval: time.Hour}), version(0))
	h.awaitLive(version(0))
	withoutKMS := descriptors(t)
	h.put(content)
	h.awaitLive(content)

	p.SetHung(true)
	decrypts, read := p.Calls().Decrypt, make(chan error)
	go func() {
		_, _, err := h.TransformerForResource(fx.Secrets).TransformFromStorage(t.Context(), cold, fx.Path)
		read <- err
	}()
	h.await("the read to hang", func() bool { return p.Calls().Decrypt > decrypts })
	h.put(version(1))
	h.awaitLive(version(1))
	time.Sleep(quiet)

	p.SetHung(false)
	fx.Must(t, <-read)
	h.await("the old connections to close", func() bool { return descriptors(t) <= withoutKMS })
}

// Every tenth config writes through the KMS, and the one after still reads it.
func TestManyReloadsUnderLoad(t *testing.T) {
	const reloads = 2000
	p := fx.Plugin(t)
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	before := descriptors(t)

	kmsProvider := fx.KMS("v2", "p", p, patience)
	content := func(n int) string {
		providers := []string{fx.Static("aesgcm", "a"), fx.Static("secretbox", "b")}
		providers = []string{providers[n%2], providers[1-n%2]}
		switch n % 10 {
		case 0:
			providers = append([]string{kmsProvider}, providers...)
		case 1:
			providers = append(providers, kmsProvider)
		}
		return fx.File(providers...) + fmt.Sprintln("#", n)
	}
	swapped := make(chan struct{}, 1)
	h := start(t, reloader.Config{OnPass: func(result reloader.Result) {
		if result.Swapped {
			swapped <- struct{}{}
		}
	}}, content(0))
	<-swapped

	// A value under the KMS is read back before its reader is retired.
	var retiring sync.RWMutex
	var calls atomic.Int64
	ctx, cancel := context.WithCancel(t.Context())
	var clients sync.WaitGroup
	defer clients.Wait()
	defer cancel()
	transformer := h.TransformerForResource(fx.Secrets)
	roundTrip := func() {
		retiring.RLock()
		release := sync.OnceFunc(retiring.RUnlock)
		defer release()
		stored, err := transformer.TransformToStorage(t.Context(), []byte("hello"), fx.Path)
		if err != nil {
			t.Errorf("write: %v", err)
			return
		}
		if !strings.HasPrefix(string(stored), "k8s:enc:kms:") {
			release()
		}
		if plain, _, err := transformer.TransformFromStorage(t.Context(), stored, fx.Path); string(plain) != "hello" {
			t.Errorf("read %q, %v", plain, err)
		}
		calls.Add(2)
	}
	for range 4 {
		clients.Go(func() {
			for ctx.Err() == nil && !t.Failed() {
				roundTrip()
				time.Sleep(100 * time.Microsecond)
			}
		})
	}

	for n := 1; n <= reloads && !t.Failed(); n++ {
		if n%10 == 2 {
			retiring.Lock()
			h.put(content(n))
			retiring.Unlock()
		} else {
			h.put(content(n))
		}
		select {
		case <-swapped:
		case <-time.After(patience):
			t.Fatalf("reload %d did not happen", n)
		}
	}
	cancel()
	clients.Wait()
	h.await("the old sets to close", func() bool { return descriptors(t) <= before+7 }) // inotify, and both ends of three connections
	h.stop()
	h.await("every descriptor to close", func() bool { return descriptors(t) <= before })
	h.expectReloads(reloads+1, 0)
	t.Logf("%d calls", calls.Load())
}
