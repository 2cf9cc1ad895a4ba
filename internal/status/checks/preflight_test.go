package checks

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/keyturn-project/keyturn/internal/kube/connect"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/kms/kmstest"
)

const quota = 16 << 20

type harness struct {
	*testenv.APIServer
	plugin    *kmstest.Plugin
	published string
}

func (h *harness) writeConfig(t *testing.T, keyName string) string {
	return testenv.WriteFile(t, "live.yaml", fmt.Sprintf(`apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources:
- resources: [secrets]
  providers: [{aescbc: {keys: [{name: %s, secret: b2xkb2xkb2xkb2xkb2xkb2xkb2xkb2xkb2xkb2xkb2w=}]}}]
- resources: ["*.batch"]
  providers: [{kms: {apiVersion: v2, name: vault, endpoint: %q, timeout: 30s}}]
`, keyName, h.plugin.Endpoint()))
}

// options are for the harness's cluster, after any changes to its flags.
func (h *harness) options(t *testing.T, changes ...func(*connect.Options)) Options {
	e := h.Etcd.Config()
	o := connect.Options{Kubeconfig: h.Kubeconfig, EtcdServers: e.Servers, EtcdCAFile: e.CAFile, EtcdCertFile: e.CertFile, EtcdKeyFile: e.KeyFile}
	for _, change := range changes {
		change(&o)
	}
	c, err := o.Open()
	fx.Must(t, err)
	t.Cleanup(c.Close)
	return Options{Cluster: c, Publish: h.published}
}

// expect checks a report against "STATUS: part of the message" for some checks.
// The others must have passed or been skipped.
func expect(t *testing.T, report Report, want map[string]string) {
	t.Helper()
	ok := true
	for _, c := range report.Checks {
		word, message, named := strings.Cut(want[c.Name], ": ")
		if named && (status.PreflightWords[c.Status] != word || !strings.Contains(c.Message, message)) || !named && c.Status != status.True && c.Status != status.Skipped {
			t.Errorf("got %+v, want %q", c, want[c.Name])
		}
		ok = ok && c.Status != status.False && c.Status != status.Unknown
	}
	if report.OK != ok || len(report.Checks) != 14 {
		t.Errorf("got %+v", report)
	}
}

func (h *harness) expectNoCanary(t *testing.T) {
	t.Helper()
	for _, path := range []string{"/api/v1/secrets", "/apis/batch/v1/jobs"} {
		if strings.Contains(string(h.MustDo(http.MethodGet, path, "")), "keyturn-canary") {
			t.Errorf("a canary is left in %s", path)
		}
	}
}

func TestPreflight(t *testing.T) {
	plugin, err := kmstest.Start(kmstest.Config{Socket: filepath.Join(testenv.SocketDir(t), "kms.sock")})
	fx.Must(t, err)
	t.Cleanup(plugin.Stop)
	h := &harness{plugin: plugin}
	h.published = h.writeConfig(t, "key1")
	h.APIServer = testenv.StartAPIServer(t, testenv.APIServerOptions{
		Etcd: testenv.StartEtcd(t, testenv.EtcdOptions{TLS: true, Quota: quota}), EncryptionConfig: h.published, RBAC: true,
	})

	t.Run("healthy", func(t *testing.T) {
		expect(t, Preflight(t.Context(), h.options(t)), map[string]string{
			"APIServerReady": "passed: ", "PublishedFile": "passed: has loaded", "AutomaticReload": "passed: ",
			"ControlPlaneNodes": "skipped: no control-plane Nodes", "StaticPods": "skipped: ", "EtcdHealth": "passed: ",
			"EtcdQuota": "passed: quota of 16.0 MiB", "KMSHealth": "passed: kms-v2/vault", "Permissions": "passed: ",
			"CanarySecret": "passed: under aescbc/key1", "CanaryJob": "skipped: not asked for",
		})
		h.expectNoCanary(t)
	})

	t.Run("too few flags", func(t *testing.T) {
		fx.Contains(t, Preflight(t.Context(), h.options(t)).Summary(), "Preflight passed")
		fx.Contains(t, Preflight(t.Context(), h.options(t, func(o *connect.Options) { o.Kubeconfig = "" })).Summary(), "Preflight is incomplete")
	})

	t.Run("dry run", func(t *testing.T) {
		opts := h.options(t)
		opts.DryRun, opts.JobImage = true, "pause"
		expect(t, Preflight(t.Context(), opts), map[string]string{"CanarySecret": "skipped: dry run", "CanaryJob": "skipped: dry run"})
	})

	t.Run("another file is live", func(t *testing.T) {
		opts := h.options(t)
		opts.Publish = h.writeConfig(t, "key2")
		expect(t, Preflight(t.Context(), opts), map[string]string{"PublishedFile": "failed: but the published file is", "CanarySecret": "failed: writes aescbc/key2"})
		h.expectNoCanary(t)
		opts.Ignore = []string{"publishedfile"}
		expect(t, Preflight(t.Context(), opts), map[string]string{"PublishedFile": "ignored: ", "CanarySecret": "failed: "})
		opts.Ignore = []string{"all"}
		expect(t, Preflight(t.Context(), opts), map[string]string{"PublishedFile": "ignored: ", "CanarySecret": "ignored: "})
	})

	t.Run("wrong etcd prefix", func(t *testing.T) {
		opts := h.options(t, func(o *connect.Options) { o.EtcdPrefix = "/wrong" })
		expect(t, Preflight(t.Context(), opts), map[string]string{"EtcdQuota": "failed: nothing under /wrong/", "Leftovers": "failed: ", "CanarySecret": "failed: same cluster"})
		h.expectNoCanary(t)
	})

	t.Run("no permissions", func(t *testing.T) {
		cert, key := h.CA.Issue("monitor", "system:monitoring")
		opts := h.options(t, func(o *connect.Options) {
			o.Kubeconfig = h.KubeconfigFor(clientcmdapi.AuthInfo{ClientCertificate: cert, ClientKey: key})
		})
		expect(t, Preflight(t.Context(), opts), map[string]string{
			"Permissions": "failed: get secrets, update secrets in", "ControlPlaneNodes": `failed: ["nodes"]`, "CanarySecret": `failed: ["create"]`,
		})
	})

	t.Run("nodes", func(t *testing.T) {
		h.MustDo(http.MethodPost, "/api/v1/nodes", "metadata: {name: worker}")
		h.MustDo(http.MethodPost, "/api/v1/nodes", `metadata: {name: cp, labels: {node-role.kubernetes.io/control-plane: ""}}`)
		expect(t, Preflight(t.Context(), h.options(t)), map[string]string{"ControlPlaneNodes": "failed: not Ready: cp\n"})
		h.MustDo(http.MethodPatch, "/api/v1/nodes/cp/status", `{"status": {"conditions": [{"type": "Ready", "status": "True"}]}}`)
		expect(t, Preflight(t.Context(), h.options(t)), map[string]string{"ControlPlaneNodes": "passed: 1 Node"})
	})

	t.Run("manifests", h.testManifests)
	t.Run("job", h.testJob)
	t.Run("command", h.testCommand)

	t.Run("quota", func(t *testing.T) {
		h.Etcd.LoadSecrets(testenv.Secrets{EncryptionConfig: h.published, Count: 80, Size: 100 << 10})
		awaitQuota := func(want string) {
			testenv.Eventually(t, func() error { // etcd's figures follow its next commit
				if got := fmt.Sprint(Preflight(t.Context(), h.options(t))); !strings.Contains(got, want) {
					return errors.New(got)
				}
				return nil
			})
		}
		awaitQuota("will pause")
		expect(t, Preflight(t.Context(), h.options(t)), map[string]string{"EtcdQuota": "passed: will pause"})
		h.Etcd.LoadSecrets(testenv.Secrets{EncryptionConfig: h.published, Count: 45, Size: 100 << 10})
		awaitQuota("too near")
		expect(t, Preflight(t.Context(), h.options(t)), map[string]string{"EtcdQuota": "failed: etcdctl defrag"})
	})

	t.Run("outages", func(t *testing.T) {
		h.Kill()
		plugin.DenyDecrypt(true)
		for err = nil; err == nil; {
			_, err = h.Etcd.Client.Put(t.Context(), "/filler", strings.Repeat("x", 1<<20))
		}
		const down = "unknown: connection refused"
		expect(t, Preflight(t.Context(), h.options(t)), map[string]string{
			"APIServerReady": down, "PublishedFile": down, "AutomaticReload": down, "ControlPlaneNodes": down, "Permissions": down, "CanarySecret": down,
			"KMSHealth": "failed: kms-v2/vault", "EtcdHealth": "failed: NOSPACE", "EtcdAccess": "failed: alarm disarm", "EtcdQuota": "failed: ",
		})
	})
}

func (h *harness) testManifests(t *testing.T) {
	dir := t.TempDir()
	write := func(file, component, args string) {
		fx.Must(t, os.WriteFile(filepath.Join(dir, file), fmt.Appendf(nil, `kind: Pod
metadata: {labels: {component: %s, tier: control-plane}}
spec:
  containers: [{args: [%s], volumeMounts: [{name: v, mountPath: /enc}]}]
  volumes: [{name: v, hostPath: {path: %q}}]`, component, args, filepath.Dir(h.published)), 0o600))
	}
	run := func(publish string) Report {
		opts := h.options(t, func(o *connect.Options) { o.Manifest, o.APIServerURL = filepath.Join(dir, "api.yaml"), h.URL })
		opts.Publish = publish
		return Preflight(t.Context(), opts)
	}
	write("api.yaml", "kube-apiserver", "")
	write("kcm.yaml", "kube-controller-manager", "")
	expect(t, run(h.published), map[string]string{
		"StaticPods": "failed: kube-scheduler", "AutomaticReload": "failed: lacks", "PublishedFile": "failed: has no --encryption-provider-config",
	})
	write("api.yaml", "kube-apiserver", "--encryption-provider-config=/enc/live.yaml, --encryption-provider-config-automatic-reload")
	write("scheduler.yaml", "kube-scheduler", "")
	write(".api.yaml.swp", "kube-apiserver", "")
	expect(t, run(""), map[string]string{"StaticPods": "passed: ", "PublishedFile": "passed: has loaded"})
	write("api.yaml.bak", "kube-apiserver", "")
	expect(t, run(h.writeConfig(t, "key1")), map[string]string{"StaticPods": "failed: api.yaml and api.yaml.bak", "PublishedFile": "failed: reads " + h.published})
}

// The test plays the job controller: no kubelet runs.
func (h *harness) testJob(t *testing.T) {
	const jobs = "/apis/batch/v1/namespaces/kube-system/jobs"
	run := func(timeout time.Duration, play func(path string, interrupt func())) Report {
		opts := h.options(t)
		opts.JobImage, opts.JobTimeout = "pause", timeout
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		done := make(chan Report, 1)
		go func() { done <- Preflight(ctx, opts) }()
		if play != nil {
			var list batchv1.JobList
			testenv.Eventually(t, func() error {
				if err := json.Unmarshal(h.MustDo(http.MethodGet, jobs, ""), &list); err != nil || len(list.Items) == 0 {
					return errors.Join(err, errors.New("no Job yet"))
				}
				return nil
			})
			play(jobs+"/"+list.Items[0].Name, cancel)
		}
		defer h.expectNoCanary(t)
		return <-done
	}
	finish := func(status string) func(string, func()) {
		return func(path string, _ func()) {
			h.MustDo(http.MethodPatch, path+"/status", `{"status": {"startTime": "2025-01-01T00:00:00Z", `+status+`}}`)
		}
	}
	expect(t, run(testenv.Patience, finish(`"completionTime": "2025-01-01T00:00:01Z", "conditions": [
		{"type": "SuccessCriteriaMet", "status": "True"}, {"type": "Complete", "status": "True"}]`)), map[string]string{"CanaryJob": "passed: "})
	expect(t, run(testenv.Patience, finish(`"conditions": [{"type": "FailureTarget", "status": "True"},
		{"type": "Failed", "status": "True", "reason": "BackoffLimitExceeded"}]`)), map[string]string{"CanaryJob": "failed: BackoffLimitExceeded"})
	expect(t, run(100*time.Millisecond, nil), map[string]string{"CanaryJob": "failed: has not started it"})
	if run(testenv.Patience, func(_ string, interrupt func()) { interrupt() }).OK {
		t.Error("an interrupted preflight passed")
	}
}

func (h *harness) testCommand(t *testing.T) {
	for _, c := range []struct {
		flag, want string
		status     int
	}{
		{"--output=text", "Preflight passed", 0},
		{"--output=json", `"ok": true`, 0},
		{"--canary-namespace=absent", "--ignore-preflight-errors=CanarySecret\n", 1},
		{"--ignore-preflight-errors=Canary", `no check named "Canary"`, 2},
		{"--apiserver-url=https://" + testenv.Addr(t), "connection refused", 3},
	} {
		stdout, stderr, status := testenv.Run(t, append([]string{"preflight", "--config", h.published, c.flag}, h.Flags()...)...)
		if status != c.status || !strings.Contains(stdout+stderr, c.want) {
			t.Errorf("%s: status %d\n%s%s", c.flag, status, stdout, stderr)
		}
	}
}

func TestNothingApplies(t *testing.T) {
	report := Preflight(t.Context(), Options{})
	if !report.OK || !strings.Contains(report.Summary(), "(0 of 14 checks passed") {
		t.Errorf("got %+v", report)
	}
}
