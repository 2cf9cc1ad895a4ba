package install_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/keyturn-project/keyturn/internal/kube/staticpod"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

var patience = "--timeout=" + testenv.Patience.String()

// TestKubeadmMachine follows one machine from its first start to encrypted
// Secrets. Each step builds on the last.
func TestKubeadmMachine(t *testing.T) {
	c := newCluster(t)
	for _, step := range []func(){
		c.waitsForTheControlPlane,
		c.waitsForPods,
		c.installsAndWaits,
		c.acceptsWhatKubeadmRenders,
		c.encryptsWithItsOwnRightsAlone,
		c.explainsATimeout,
	} {
		if step(); t.Failed() {
			return
		}
	}
}

// keyturn runs a command, and checks its status and that it prints each of want.
func (c *cluster) keyturn(status int, args []string, want ...string) (stdout string) {
	c.t.Helper()
	stdout, stderr, got := testenv.Run(c.t, args...)
	if got != status || slices.ContainsFunc(want, func(s string) bool { return !strings.Contains(stdout+stderr, s) }) {
		c.t.Fatalf("keyturn %s: status %d, want %d and %q:\n%s%s", args, got, status, want, stdout, stderr)
	}
	return stdout
}

func (c *cluster) waitFor(what string, flags ...string) []string {
	return append([]string{
		"wait", "--for=" + what, "--apiserver-manifest=" + c.manifest, "--node-name=" + node, "--kubelet-healthz-port=" + c.kubeletPort,
	}, flags...)
}

func (c *cluster) waitsForTheControlPlane() {
	t := c.t
	// The wait begins with everything down.
	wait := testenv.Start(t, testenv.Keyturn(t), c.waitFor("control-plane", patience)...)
	c.syncAPIServer()
	if wait.Exited() {
		t.Fatalf("the wait ended with two components down:\n%s", wait.Output())
	}
	c.start(c.pod("kube-controller-manager").Spec.Containers[0])
	c.start(c.pod("kube-scheduler").Spec.Containers[0])
	if status := wait.Wait(); status != 0 {
		t.Fatalf("status %d:\n%s", status, wait.Output())
	}
	for _, name := range []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet"} {
		if !strings.Contains(wait.Output(), "ok     "+name+" ") {
			t.Errorf("no line for %s:\n%s", name, wait.Output())
		}
	}
}

func (c *cluster) waitsForPods() {
	args := c.waitFor("control-plane", "--kubeconfig="+c.admin, "--pod-selector=component=kube-apiserver", "--kubelet-healthz-port=0")
	c.untilItExplains(args, "kube-apiserver-cp1 is Pending", "try: kubectl")
	c.mustDo(http.MethodPatch, pods+"/kube-apiserver-cp1/status", `{"status": {"phase": "Running"}}`)
	var report struct {
		OK         bool
		Components []struct{ Name string }
	}
	fx.Must(c.t, json.Unmarshal([]byte(c.keyturn(0, append(args, patience, "-o=json"))), &report))
	if got := fmt.Sprint(report); got != "{true [{kube-apiserver} {kube-controller-manager} {kube-scheduler} {pods}]}" {
		c.t.Errorf("report = %s", got)
	}
}

// untilItExplains runs a wait that cannot succeed. On a busy machine a short
// one may end before any answer, so it is repeated.
func (c *cluster) untilItExplains(args []string, want ...string) {
	c.t.Helper()
	testenv.Eventually(c.t, func() error {
		out := c.keyturn(1, append(slices.Clone(args), "--timeout=1s"))
		if slices.ContainsFunc(want, func(s string) bool { return !strings.Contains(out, s) }) {
			return fmt.Errorf("want %q in:\n%s", want, out)
		}
		return nil
	})
}

func (c *cluster) installsAndWaits() {
	t := c.t
	c.mustDo(http.MethodPost, "/api/v1/namespaces/default/secrets", `{"metadata": {"name": "old"}, "stringData": {"a": "from before"}}`)
	before, err := os.ReadFile(c.manifest)
	fx.Must(t, err)
	unchanged := func() bool { now, _ := os.ReadFile(c.manifest); return bytes.Equal(before, now) }
	args := []string{
		"install", "kubeadm", "--apiserver-manifest=" + c.manifest, "--patches=" + c.dir + "/patches", "--dir=" + c.dir + "/keyturn",
		"--state-dir=" + c.dir + "/state", "--listen=" + testenv.Addr(t), "--kubeconfig=" + c.admin,
		"--node-name=" + node, "--kubelet-healthz-port=" + c.kubeletPort, patience,
	}
	c.keyturn(0, args, "+    name: keyturn\n", "Nothing was changed")
	c.keyturn(2, append(args, "--apply", "--", "--auto-rewirte"), "unknown flag: --auto-rewirte")
	c.keyturn(3, append(args, "--apply", "--wait", "--node-name=other"), "pass --node-name")
	if _, err := os.Stat(c.dir + "/keyturn"); err == nil || !unchanged() {
		t.Fatal("files were written")
	}

	restart := testenv.Start(t, testenv.Keyturn(t), c.waitFor("restart", "--kubeconfig="+c.admin, patience)...)
	testenv.Eventually(t, func() error { return unless(strings.Contains(restart.Output(), "Waiting"), restart.Output()) })
	install := testenv.Start(t, testenv.Keyturn(t), append(args, "--apply", "--wait", "--", "--auto-rewrite", "--drain=1s")...)
	testenv.Eventually(t, func() error { return unless(!unchanged() || install.Exited(), "the manifest is unchanged") })
	if install.Exited() || restart.Exited() {
		t.Fatalf("a wait ended before the restart:\n%s%s", install.Output(), restart.Output())
	}
	c.syncAPIServer()
	if install.Wait() != 0 || restart.Wait() != 0 || !strings.Contains(install.Output(), "ok     keyturn ") {
		t.Fatalf("a wait failed:\n%s%s", install.Output(), restart.Output())
	}
	c.keyturn(0, append(args, "--apply", "--wait"), "Nothing to change")
}

func unless(ok bool, complaint string) error {
	if ok {
		return nil
	}
	return errors.New(complaint)
}

func (c *cluster) acceptsWhatKubeadmRenders() {
	dir := c.t.TempDir()
	c.render(dir)
	rendered, err := staticpod.Load(dir+"/kube-apiserver.yaml", "")
	fx.Must(c.t, err)
	if c.mirror(rendered.Pod.DeepCopy()) != c.mirror(c.pod("kube-apiserver")) {
		c.t.Error("kubeadm renders another Pod than the installed one")
	}
	rendered.Pod.Name = "dry-run"
	accepted := c.mustDo(http.MethodPost, pods+"?dryRun=All&fieldValidation=Strict", c.mirror(rendered.Pod))
	if !strings.Contains(accepted, `"name":"keyturn"`) {
		c.t.Errorf("the accepted Pod has no sidecar: %s", accepted)
	}

	// No container ran, so check that one would have seen what the sidecar used.
	rendered.Container = &rendered.Pod.Spec.Containers[1]
	etcd := c.etcd.Config()
	paths := []string{etcd.CAFile, etcd.CertFile, etcd.KeyFile, c.dir + "/pki/ca.crt"}
	for _, arg := range rendered.Container.Command {
		if _, path, ok := strings.Cut(arg, "=/"); ok {
			paths = append(paths, "/"+path)
		}
	}
	for _, path := range paths {
		if host, _ := rendered.HostPath(path); host != path {
			c.t.Errorf("at %s the sidecar would see %q", path, host)
		}
	}
}

func (c *cluster) encryptsWithItsOwnRightsAlone() {
	t := c.t
	source, state := c.dir+"/keyturn/source/encryption.yaml", "--state-dir="+c.dir+"/state"
	kubeconfig := c.dir + "/keyturn/credentials/keyturn.conf"
	c.keyturn(0, []string{"wait", "--for=published", state, patience})
	c.start(c.pod("kube-apiserver").Spec.Containers[0]) // sooner than its own poll
	c.keyturn(0, []string{"wait", "--for=rewritten", state, patience})
	if stored := c.etcd.Get("/registry/secrets/default/old"); !bytes.HasPrefix(stored, []byte("k8s:enc:secretbox:v1:key1:")) {
		t.Errorf("the Secret is stored as %.30q", stored)
	}
	c.awaitAPIServer()
	if got := c.mustDo(http.MethodGet, "/api/v1/namespaces/default/secrets/old", ""); !strings.Contains(got, "ZnJvbSBiZWZvcmU=") {
		t.Errorf("the Secret reads %s", got)
	}
	c.keyturn(0, []string{"check", source, "--apiserver-manifest=" + c.manifest, "--kubeconfig=" + kubeconfig})
	c.keyturn(0, []string{"preflight", "--apiserver-manifest=" + c.manifest, "--kubeconfig=" + kubeconfig}, "seen in etcd under secretbox/key1")

	for _, request := range [][2]string{
		{http.MethodGet, "/api/v1/configmaps"}, {http.MethodPost, pods}, {http.MethodDelete, "/api/v1/namespaces/default/secrets/old"},
	} {
		if _, err := c.do(kubeconfig, request[0], request[1], "{}"); !strings.Contains(fmt.Sprint(err), "403 Forbidden") {
			t.Errorf("the sidecar's %s: %v", request, err)
		}
	}
}

func (c *cluster) explainsATimeout() {
	c.running["kube-scheduler"].Kill()
	c.untilItExplains(c.waitFor("control-plane"),
		"ok     kube-apiserver", "FAILED kube-scheduler", "connection refused", "try: crictl ps -a --name kube-scheduler", "try: journalctl")
	c.untilItExplains(c.waitFor("restart", "--kubeconfig="+c.admin), "has not taken up a changed manifest")
}
