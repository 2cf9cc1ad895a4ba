package etcd_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keyturn-project/keyturn/internal/store/etcd"
	"github.com/keyturn-project/keyturn/internal/testenv"
)

func dial(t *testing.T, cfg etcd.Config) *etcd.Client {
	t.Helper()
	client, err := etcd.Dial(cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func TestCleanPrefix(t *testing.T) {
	for prefix, want := range map[string]string{"": "/registry/", "/": "/", "kubernetes.io": "/kubernetes.io/", "//a/b/": "/a/b/"} {
		if got := etcd.CleanPrefix(prefix); got != want {
			t.Errorf("CleanPrefix(%q) = %q, want %q", prefix, got, want)
		}
	}
}

func TestBadConfig(t *testing.T) {
	servers := []string{"http://" + testenv.Addr(t)}
	junk := testenv.WriteFile(t, "junk", "junk")
	for want, cfg := range map[string]etcd.Config{
		"no server":                    {},
		`"" is not an etcd address`:    {Servers: []string{""}},
		"ftp://a\" is not an etcd":     {Servers: []string{"ftp://a"}},
		`"events#a" is not GROUP/`:     {Servers: servers, Overrides: []string{"events#a"}},
		`"/events" is not GROUP/`:      {Servers: servers, Overrides: []string{"/events"}},
		"--etcd-servers-overrides: \"": {Servers: servers, Overrides: []string{"/events#" + servers[0] + ";"}},
		"--etcd-cafile: open":          {Servers: servers, CAFile: junk + ".missing"},
		"no PEM certificate":           {Servers: servers, CAFile: junk},
		"must be given together":       {Servers: servers, CertFile: junk},
		"--etcd-keyfile: tls":          {Servers: servers, CertFile: junk, KeyFile: junk},
	} {
		if _, err := etcd.Dial(cfg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestOverrides(t *testing.T) {
	main, a, b := testenv.Addr(t), testenv.Addr(t), testenv.Addr(t)
	client := dial(t, etcd.Config{Servers: []string{main}, Overrides: []string{
		"/events#" + a + ";" + b, "coordination.k8s.io/leases#" + b + ";" + a, "/pods#" + main,
	}})
	events := client.For("events")
	if !slices.Equal(slices.Sorted(slices.Values(events.Endpoints())), slices.Sorted(slices.Values([]string{a, b}))) {
		t.Errorf("events are at %v", events.Endpoints())
	}
	if client.For("leases.coordination.k8s.io") != events || client.For("pods") != client.Main() || client.For("secrets") != client.Main() {
		t.Error("resources on the same servers have different clients")
	}
	if all := client.All(); len(all) != 2 || all[0] != client.Main() {
		t.Errorf("All() has %d clusters", len(all))
	}

	client = dial(t, etcd.Config{Servers: []string{main}, Overrides: []string{"/*#" + a, "apps/*#" + b, "/pods#" + main}})
	for resource, want := range map[string]string{"secrets": a, "deployments.apps": b, "pods": main, "jobs.batch": main} {
		if got := client.For(resource).Endpoints(); !slices.Equal(got, []string{want}) {
			t.Errorf("with whole groups moved, %s are at %v, want %s", resource, got, want)
		}
	}
}

func TestTLS(t *testing.T) {
	server := testenv.StartEtcd(t, testenv.EtcdOptions{TLS: true})
	get := func(client *etcd.Client) error {
		ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
		defer cancel()
		_, err := client.Main().Get(ctx, "/")
		return err
	}
	failsWith := func(client *etcd.Client, cause string) {
		t.Helper()
		testenv.Eventually(t, func() error {
			if err := get(client); !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), cause) {
				return fmt.Errorf("got %w, want a timeout that mentions %q", err, cause)
			}
			return nil
		})
	}
	stranger := testenv.NewCA(t)

	t.Run("a timeout names its cause", func(t *testing.T) {
		cfg := server.Config()
		cfg.CAFile = stranger.CertFile
		failsWith(dial(t, cfg), "unknown authority")
		failsWith(dial(t, etcd.Config{Servers: []string{testenv.Addr(t)}}), "connection refused")
	})

	t.Run("a renewed certificate is picked up", func(t *testing.T) {
		good, cfg := server.Config(), server.Config()
		cfg.CertFile, cfg.KeyFile = stranger.Issue("client")
		client := dial(t, cfg)
		if get(client) == nil {
			t.Fatal("etcd accepted a stranger")
		}
		for from, to := range map[string]string{good.CertFile: cfg.CertFile, good.KeyFile: cfg.KeyFile} {
			data, err := os.ReadFile(from)
			if err := errors.Join(err, os.WriteFile(to, data, 0o600)); err != nil {
				t.Fatal(err)
			}
		}
		testenv.Eventually(t, func() error { return get(client) })
	})
}
