package scan

import (
	"syscall"
	"testing"
	"time"

	"github.com/keyturn-project/keyturn/internal/store/etcd"
	"github.com/keyturn-project/keyturn/internal/testenv"
)

func dial(t *testing.T, cfg etcd.Config) Source {
	t.Helper()
	client, err := etcd.Dial(cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = client.Close() })
	return Etcd(client)
}

// interrupted scans with a short timeout, and calls fault after the first page.
// It tries again if the machine was too slow to get that far.
func interrupted(t *testing.T, src Source, fault func()) (result *Result, err error) {
	t.Helper()
	testenv.Eventually(t, func() error {
		struck := false
		result, err = Run(t.Context(), src, Options{Depth: Prefixes, Timeout: time.Second, Visit: func(Object) error {
			if !struck {
				struck = true
				fault()
			}
			return nil
		}})
		if struck {
			return nil
		}
		return err
	})
	return result, err
}

func TestEtcdFailsMidScan(t *testing.T) {
	t.Parallel()
	e := testenv.StartEtcd(t, testenv.EtcdOptions{})
	e.LoadSecrets(testenv.Secrets{Count: 1000})
	src, server := Etcd(e.Dial()), e.Members[0].Process

	result, err := interrupted(t, src, func() { server.Signal(syscall.SIGSTOP) })
	wantError(t, result, err, e.Endpoints[0], "did not answer")
	server.Signal(syscall.SIGCONT)

	result, err = interrupted(t, src, e.Kill)
	wantError(t, result, err, e.Endpoints[0], "connection refused")

	e.Start()
	wantUsage(t, mustRun(t, src, Options{Depth: Prefixes}).Usage, "secrets identity 1000 0")
}

func TestScanNeedsAQuorumAndNoMore(t *testing.T) {
	t.Parallel()
	e := testenv.StartEtcd(t, testenv.EtcdOptions{Members: 3})
	e.LoadSecrets(testenv.Secrets{Count: 1000})
	src := Etcd(e.Dial())
	e.Members[0].Kill()
	testenv.Eventually(t, func() error { // there may be an election to wait for
		result, err := Run(t.Context(), src, Options{Depth: Prefixes})
		if err == nil {
			wantUsage(t, result.Usage, "secrets identity 1000 0")
		}
		return err
	})

	// The last member has all the data, but cannot know that.
	e.Members[1].Kill()
	result, err := Run(t.Context(), src, Options{Depth: Prefixes, Timeout: 500 * time.Millisecond})
	wantError(t, result, err, "etcd at")
}

func TestTLS(t *testing.T) {
	t.Parallel()
	e := testenv.StartEtcd(t, testenv.EtcdOptions{TLS: true})
	e.LoadSecrets(testenv.Secrets{Count: 1})
	wantUsage(t, mustRun(t, Etcd(e.Dial()), Options{Depth: Prefixes}).Usage, "secrets identity 1 0")

	anonymous := e.Config()
	anonymous.CertFile, anonymous.KeyFile = "", ""
	result, err := Run(t.Context(), dial(t, anonymous), Options{Depth: Prefixes, Timeout: 500 * time.Millisecond})
	wantError(t, result, err, "--etcd-* flags")
}

func TestOverridesAndPrefix(t *testing.T) {
	t.Parallel()
	main, other := testenv.StartEtcd(t, testenv.EtcdOptions{}), testenv.StartEtcd(t, testenv.EtcdOptions{})
	// The API server sees neither main's Secrets nor the other's Pods, and keeps
	// custom resources in main whatever the flag says.
	store(t, main, cbc, "secrets/a/left-behind", "pods/a/1", "shop.example/widgets/1")
	store(t, other, gcm, "secrets/a/1", "secrets/a/2", "pods/a/foreign", "deployments/a/1", "gadgets/1")
	cfg := main.Config()
	for _, name := range []string{"/secrets", "apps/*", "shop.example/widgets"} {
		cfg.Overrides = append(cfg.Overrides, name+"#"+other.Endpoints[0])
	}
	wantUsage(t, mustRun(t, dial(t, cfg), Options{Config: parse(t, "*.*", cbc, gcm)}).Usage, "aesgcm/new 1 0",
		"deployments.apps aesgcm/new 1 0", "pods aescbc/old 1 0", "secrets aesgcm/new 2 0", "widgets.shop.example aescbc/old 1 0")

	const path = "/kubernetes.io/secrets/a/1"
	main.Put(path, seal(t, upstream(t, gcm), path, object))
	moved := etcd.Config{Servers: main.Endpoints, Prefix: "kubernetes.io/"}
	wantUsage(t, mustRun(t, dial(t, moved), Options{Config: parse(t, "secrets", gcm)}).Usage, "secrets aesgcm/new 1 0")
	if moved.Prefix = "/kubernetes"; !mustRun(t, dial(t, moved), Options{Depth: Prefixes}).Empty {
		t.Error("a wrong prefix is not Empty")
	}

	other.Kill()
	result, err := Run(t.Context(), dial(t, cfg), Options{Depth: Prefixes, Timeout: time.Second})
	wantError(t, result, err, "did not answer")
}
