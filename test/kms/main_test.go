// Package kms runs keyturn and a real API server with plugins that act like the
// ones that people use.
package kms

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/kms/kmstest"
	"github.com/keyturn-project/keyturn/test/rig"
)

const (
	secrets = 20
	often   = "--kms-probe-interval=1s"
	rescue  = `do not restart the API server; run "keyturn rewrite" now`
)

// plug starts a plugin, on a new socket unless cfg names one.
func plug(t *testing.T, cfg *kmstest.Config) *kmstest.Plugin {
	t.Helper()
	if cfg.Socket == "" {
		cfg.Socket = filepath.Join(testenv.SocketDir(t), "kms.sock")
	}
	p, err := kmstest.Start(*cfg)
	fx.Must(t, err)
	t.Cleanup(p.Stop)
	return p
}

func vault(p *kmstest.Plugin) string { return fx.KMS("v2", "vault", p, 30*time.Second) }

// running returns a machine that is in sync on source, and has stored Secrets.
func running(t *testing.T, opts testenv.APIServerOptions, source string, flags ...string) *rig.Machine {
	t.Helper()
	m := rig.NewMachine(t, "cp1")
	m.Flags = flags
	return started(t, m.WithAPIServer(opts), source)
}

func started(t *testing.T, m *rig.Machine, source string) *rig.Machine {
	t.Helper()
	m.Deliver(source)
	m.StartDaemon()
	testenv.Eventually(t, func() error { _, err := os.Stat(m.Published); return err })
	m.API.Start()
	for i := range secrets {
		fx.Must(t, m.API.PutSecret("default", testenv.SecretName(i), "value"))
	}
	m.AwaitInSync()
	return m
}

func allReadable(t *testing.T, m *rig.Machine) {
	t.Helper()
	for i := range secrets {
		got, err := m.API.GetSecret("default", testenv.SecretName(i))
		fx.Must(t, err)
		fx.Equal(t, "value", got, "value")
	}
}

// probeReadiness asks /readyz as a kubelet does, which also makes the server
// notice a new key ID within 20 seconds. stop returns the failures.
func probeReadiness(t *testing.T, m *rig.Machine) (stop func() error) {
	done, failures := make(chan struct{}), make(chan error)
	go func() {
		var errs []error
		for {
			_, err := m.API.Do(http.MethodGet, "/readyz/kms-providers", "")
			errs = append(errs, err)
			select {
			case <-done:
				failures <- errors.Join(errs...)
				return
			case <-time.After(time.Second):
			}
		}
	}()
	stop = sync.OnceValue(func() error { close(done); return <-failures })
	t.Cleanup(func() { _ = stop() })
	return stop
}

// warns waits until status has a warning with these words, and returns it.
func warns(m *rig.Machine, words string) (warning string) {
	m.Await("a warning of "+words, func(s status.Status) bool {
		for _, warning = range s.Warnings {
			if strings.Contains(warning, words) {
				return true
			}
		}
		return false
	})
	return warning
}

func stopsWarning(m *rig.Machine, words string) {
	m.Await("no warning of "+words, func(s status.Status) bool { return !strings.Contains(strings.Join(s.Warnings, "\n"), words) })
}

// serves waits until one of the daemon's routes answers with a code and these words.
func serves(t *testing.T, m *rig.Machine, route string, wantCode int, words string) {
	t.Helper()
	testenv.Eventually(t, func() error {
		code, body, err := m.Get(route)
		if err == nil && (code != wantCode || !strings.Contains(body, words)) {
			err = fmt.Errorf("%s gives %d, want %d with %q: %.300s", route, code, wantCode, words, body)
		}
		return err
	})
}
