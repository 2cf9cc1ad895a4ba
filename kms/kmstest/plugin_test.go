package kmstest_test

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"k8s.io/apiserver/pkg/storage/value/encrypt/envelope/kmsv2"

	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/kms/kmstest"
)

func TestStartTakesOnlyAnAbandonedSocket(t *testing.T) {
	dir := testenv.SocketDir(t)
	socket, file := filepath.Join(dir, "kms.sock"), filepath.Join(dir, "file")
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: socket})
	fx.Must(t, err)
	listener.SetUnlinkOnClose(false)
	fx.Must(t, listener.Close())
	fx.Must(t, os.WriteFile(file, nil, 0o600))

	p, err := kmstest.Start(kmstest.Config{Socket: socket})
	fx.Must(t, err)
	defer p.Stop()
	for _, taken := range []string{socket, file, "", filepath.Join(dir, strings.Repeat("x", 108))} {
		if _, err := kmstest.Start(kmstest.Config{Socket: taken}); err == nil {
			t.Errorf("started on %q", taken)
		}
	}
}

func TestDelayAndCalls(t *testing.T) {
	p, err := kmstest.Start(kmstest.Config{Socket: filepath.Join(testenv.SocketDir(t), "a #space.sock"), KeyID: "mine"})
	fx.Must(t, err)
	defer p.Stop()
	service, err := kmsv2.NewGRPCService(t.Context(), p.Endpoint(), "p", time.Minute)
	fx.Must(t, err)

	const delay = 50 * time.Millisecond
	p.SetDelay(delay)
	start := time.Now()
	status, err := service.Status(t.Context())
	fx.Must(t, err)
	if took := time.Since(start); took < delay || status.KeyID != "mine" {
		t.Errorf("got %+v after %s", status, took)
	}
	if got := p.Calls(); got != (kmstest.Calls{Status: 1}) {
		t.Errorf("Calls = %+v", got)
	}
}
