package kms

import (
	"errors"
	"net/http"
	"syscall"
	"testing"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/kmsplugin/kmsclient"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/kms/kmstest"
	"github.com/keyturn-project/keyturn/test/rig"
)

func TestWrongKeyDisturbsNobodyElse(t *testing.T) {
	t.Parallel()
	// One denial would show for the rest of the test.
	aws := plug(t, &kmstest.Config{Key: []byte("shared"), FixedKeyID: true, UnhealthyAfterDenial: time.Hour})
	cp1 := running(t, testenv.APIServerOptions{Hostname: "cp1"}, fx.File(vault(aws)), often)
	stopProbes := probeReadiness(t, cp1)

	cfg := &kmstest.Config{Key: []byte("wrong")}
	plugin := plug(t, cfg)
	rekey := func(key string) {
		plugin.Stop()
		cfg.Key = []byte(key)
		plugin = plug(t, cfg)
	}
	cp2 := rig.NewMachine(t, "cp2")
	cp2.Flags = []string{often}
	cp2.WithAPIServer(testenv.APIServerOptions{Etcd: cp1.API.Etcd, Hostname: "cp2"}).Deliver(fx.File(vault(plugin)))
	cp2.StartDaemon()
	bothSay := func() {
		warns(cp1, "kms-v2/vault on cp2 and on this machine do not share a key")
		warns(cp2, "kms-v2/vault on cp1 and on this machine do not share a key")
		fx.Equal(t, "reason", cp1.AwaitCondition(status.KMSHealthy, status.False).Reason, string(status.PeerKeyMismatch))
	}

	bothSay()
	cp2.AwaitReason(status.Waiting, status.PeerKeyMismatch)
	fx.Equal(t, "the newcomer's published file", cp2.PublishedText(), "")

	rekey("shared")
	cp2.Daemon.Signal(syscall.SIGHUP)
	cp2.Await("the first publish", func(s status.Status) bool { return s.PublishedHash != "" })
	stopsWarning(cp1, "do not share a key")

	rekey("changed at rest")
	bothSay()

	fx.Must(t, stopProbes())
	file, err := config.Open(cp1.Published)
	fx.Must(t, err)
	fx.Must(t, kmsclient.Probe(t.Context(), file.KMSEntries()...)[0].Err)

	// A sealed KMS is one line, and leaves the Pod ready.
	aws.SetError(errors.New("Error making API request.\n\nCode: 503. Errors:\n\n* Vault is sealed"))
	fx.Equal(t, "warning", warns(cp1, "sealed"), "kms-v2/vault is unhealthy: Status: Unknown: Error making API request. Code: 503. Errors: * Vault is sealed")
	serves(t, cp1, "/readyz", http.StatusOK, "ok")
}
