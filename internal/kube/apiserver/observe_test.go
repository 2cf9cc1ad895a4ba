package apiserver

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

func connect(t *testing.T, cfg Config) *Client {
	t.Helper()
	c, err := New(cfg)
	fx.Must(t, err)
	t.Cleanup(c.Close)
	return c
}

func newConfig(t *testing.T) *config.File {
	file, err := config.Generate(config.AESCBC, []string{"secrets"})
	fx.Must(t, err)
	return file
}

func observeUntil(t *testing.T, c *Client, done func(Observation) bool) (o Observation) {
	t.Helper()
	testenv.Eventually(t, func() (err error) {
		if o, err = c.Observe(t.Context()); err == nil && !done(o) {
			err = fmt.Errorf("observed %+v", o)
		}
		return err
	})
	return o
}

func TestObserve(t *testing.T) {
	for version, reportsHash := range map[string]bool{"1.34": true, "1.29": false} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			hashOf := func(file *config.File) string {
				if reportsHash {
					return file.Hash()
				}
				return ""
			}
			path := filepath.Join(t.TempDir(), "live.yaml")
			server := testenv.StartAPIServer(t, testenv.APIServerOptions{Version: version, EncryptionConfig: path, RBAC: true, NotStarted: true})
			c := connect(t, Config{Kubeconfig: server.Kubeconfig})
			if _, err := c.Observe(t.Context()); !errors.Is(err, ErrDown) {
				t.Errorf("before the start: %v, want ErrDown", err)
			}

			// The server boots from a FIFO that is then replaced by a broken file.
			// Its first poll fails, and its retries spare the test a minute's wait.
			first, second := newConfig(t), newConfig(t)
			fx.Must(t, syscall.Mkfifo(path, 0o600))
			launched := time.Now()
			server.Launch()
			var fifo *os.File
			testenv.Eventually(t, func() (err error) {
				fifo, err = os.OpenFile(path, os.O_WRONLY|syscall.O_NONBLOCK, 0)
				return err
			})
			fx.Must(t, os.Rename(testenv.WriteFile(t, "broken", "kind: Broken"), path))
			_, err := fifo.Write(first.Bytes())
			fx.Must(t, errors.Join(err, fifo.Close()))

			o := observeUntil(t, c, func(o Observation) bool { return o.Failures > 0 })
			if !strings.HasPrefix(o.Version, "v"+version) || o.ReportsHash != reportsHash || o.Hash != hashOf(first) ||
				!o.Encrypts || !o.AutoReload || o.Reloads != 0 || !strings.HasPrefix(o.IDHash, "sha256:") ||
				o.Started.Before(launched.Add(-2*time.Second)) || o.Started.After(time.Now()) {
				t.Errorf("after a failed reload: %+v", o)
			}
			fx.Must(t, os.Rename(testenv.WriteFile(t, "second", second.Bytes()), path))
			if o = observeUntil(t, c, func(o Observation) bool { return o.Reloads == 1 && o.Hash != first.Hash() }); o.Hash != hashOf(second) {
				t.Errorf("after a reload: %+v", o)
			}
			fx.Must(t, server.WaitReady())
			fx.Must(t, c.Ready(t.Context()))
			testDenials(t, server)

			server.Kill()
			server.Args = append(server.Args, "--encryption-provider-config-automatic-reload=false")
			server.Start()
			fx.Must(t, server.PutSecret("default", "s", "v"))
			if o, err = c.Observe(t.Context()); err != nil || !o.Encrypts || o.AutoReload || o.Reloads != 0 || o.Hash != hashOf(second) {
				t.Errorf("with no reload: %+v, %v", o, err)
			}

			server.MustDo("DELETE", "/api/v1/namespaces/default/secrets/s", "")
			server.Kill()
			server.Args = append(server.Args, "--encryption-provider-config=")
			server.Start()
			fx.Must(t, server.PutSecret("default", "s", "v"))
			server.Etcd.Kill()
			if o, err = c.Observe(t.Context()); err != nil || o.Encrypts || o.AutoReload || o.Hash != "" || o.ReportsHash != reportsHash {
				t.Errorf("with no config, and no etcd: %+v, %v", o, err)
			}
			testenv.Eventually(t, func() error {
				if err := c.Ready(t.Context()); !errors.Is(err, ErrNotReady) || !strings.Contains(err.Error(), "etcd") {
					return fmt.Errorf("Ready with no etcd: %w", err)
				}
				return nil
			})
			server.Kill()
		})
	}
}

func testDenials(t *testing.T, server *testenv.APIServer) {
	cert, key := server.CA.Issue("nobody")
	nobody := connect(t, Config{Kubeconfig: server.KubeconfigFor(clientcmdapi.AuthInfo{ClientCertificate: cert, ClientKey: key})})
	if _, err := nobody.Observe(t.Context()); Code(err) != 403 || !strings.Contains(err.Error(), `{nonResourceURLs: ["/metrics"], verbs: ["get"]}`) {
		t.Errorf("with no role: %v", err)
	}
	_, err := nobody.Bytes(t.Context(), Request{Path: "/apis/apps/v1/deployments?limit=1", Accept: Protobuf})
	if Code(err) != 403 || !strings.Contains(err.Error(), `{apiGroups: ["apps"], resources: ["deployments"], verbs: ["list"]}`) {
		t.Errorf("with no role: %v", err)
	}
	stranger := connect(t, Config{Kubeconfig: server.KubeconfigFor(clientcmdapi.AuthInfo{Token: "wrong"})})
	if _, err := stranger.Observe(t.Context()); Code(err) != 401 || !strings.Contains(err.Error(), "expired") {
		t.Errorf("with a wrong token: %v", err)
	}
}

func TestBothFormsOfACounterAreNotAdded(t *testing.T) {
	o, err := parseMetrics(strings.NewReader(`# HELP apiserver_encryption_config_controller_automatic_reloads_total
apiserver_encryption_config_controller_automatic_reload_success_total{apiserver_id_hash="sha256:1"} 2
apiserver_encryption_config_controller_automatic_reloads_total{apiserver_id_hash="sha256:1",status="success"} 2
apiserver_encryption_config_controller_automatic_reloads_total{apiserver_id_hash="sha256:1",status="failure"} 7
kubernetes_build_info{git_version="v1.30.2+k3s1",major="1"} 1
process_start_time_seconds 1.7e+09
`))
	want := Observation{Version: "v1.30.2+k3s1", Started: time.Unix(1.7e9, 0), Reloads: 2, Failures: 7, IDHash: "sha256:1"}
	if err != nil || o != want {
		t.Errorf("got %+v, %v", o, err)
	}
	if _, err := parseMetrics(strings.NewReader("<html>")); err == nil {
		t.Error("a page that is not metrics was accepted")
	}
}
