// Package install_test installs keyturn on a control plane that real kubeadm
// has laid out in a temporary directory. There is no kubelet: the tests start
// each container's command line themselves.
package install_test

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/kube/staticpod"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

const (
	node       = "cp1"
	pods       = "/api/v1/namespaces/kube-system/pods"
	configMaps = "/api/v1/namespaces/kube-system/configmaps"
)

// settings keeps every path in @DIR@ and every listener on loopback. As on a
// real machine, the serving certificate does not name 127.0.0.1.
const settings = `
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: 192.0.2.10, bindPort: @API@}
nodeRegistration: {name: cp1, criSocket: "unix://@DIR@/none.sock"}
patches: {directory: "@DIR@/patches"}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.34.0
controlPlaneEndpoint: "localhost:@API@"
certificatesDir: "@DIR@/pki"
encryptionAlgorithm: ECDSA-P256
etcd:
  external: {endpoints: ["@ETCD@"], caFile: "@ETCDCA@", certFile: "@ETCDCERT@", keyFile: "@ETCDKEY@"}
apiServer:
  extraArgs:
  - {name: bind-address, value: 127.0.0.1}
  - {name: advertise-address, value: 127.0.0.1}
  - {name: endpoint-reconciler-type, value: none}
controllerManager:
  extraArgs:
  - {name: secure-port, value: "@CONTROLLERS@"}
  - {name: controllers, value: ttl}
  - {name: flex-volume-plugin-dir, value: "@DIR@/flex"}
  - {name: kubeconfig, value: "@DIR@/super-admin.conf"}
  - {name: authentication-kubeconfig, value: "@DIR@/super-admin.conf"}
  - {name: authorization-kubeconfig, value: "@DIR@/super-admin.conf"}
  - {name: leader-elect, value: "false"}
scheduler:
  extraArgs:
  - {name: secure-port, value: "@SCHEDULER@"}
  - {name: kubeconfig, value: "@DIR@/super-admin.conf"}
  - {name: authentication-kubeconfig, value: "@DIR@/super-admin.conf"}
  - {name: authorization-kubeconfig, value: "@DIR@/super-admin.conf"}
  - {name: leader-elect, value: "false"}
`

type cluster struct {
	t                              *testing.T
	dir, settings, admin, manifest string
	kubeletPort, listen            string
	recoveryKey                    string
	runtime                        *runtime
	etcd                           *testenv.Etcd
	// pristine is the manifest from before keyturn came.
	pristine string
	running  map[string]*testenv.Process
}

func newCluster(t *testing.T) *cluster {
	dir := testenv.SocketDir(t)
	c := &cluster{
		t: t, dir: dir, admin: dir + "/super-admin.conf", manifest: dir + "/manifests/kube-apiserver.yaml",
		etcd: testenv.StartEtcd(t, testenv.EtcdOptions{TLS: true}), running: map[string]*testenv.Process{},
		listen: testenv.Addr(t), recoveryKey: t.TempDir() + "/recovery.key", runtime: startRuntime(t, dir+"/cri.sock"),
	}
	port := func() string { _, port, _ := net.SplitHostPort(testenv.Addr(t)); return port }
	etcd := c.etcd.Config()
	c.settings = testenv.WriteFile(t, "kubeadm.yaml", strings.NewReplacer(
		"@DIR@", dir, "@API@", port(), "@CONTROLLERS@", port(), "@SCHEDULER@", port(),
		"@ETCD@", etcd.Servers[0], "@ETCDCA@", etcd.CAFile, "@ETCDCERT@", etcd.CertFile, "@ETCDKEY@", etcd.KeyFile,
	).Replace(settings))
	fx.Must(t, os.Mkdir(dir+"/patches", 0o700))
	c.kubeadm("", "certs", "all")
	c.kubeadm("", "kubeconfig", "super-admin", "--kubeconfig-dir", dir)
	c.render(filepath.Dir(c.manifest))
	c.pristine = read(t, c.manifest)

	kubelet := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/healthz" {
			http.NotFound(w, r)
		}
	}))
	t.Cleanup(kubelet.Close)
	address, err := url.Parse(kubelet.URL)
	fx.Must(t, err)
	c.kubeletPort = address.Port()
	return c
}

func (c *cluster) kubeadm(dryRunDir string, phase ...string) {
	c.t.Helper()
	cmd := exec.Command(testenv.Tool(c.t, "kubeadm"), slices.Concat([]string{"init", "phase"}, phase, []string{"--config", c.settings})...)
	cmd.Env = []string{"KUBEADM_INIT_DRYRUN_DIR=" + dryRunDir}
	if out, err := cmd.CombinedOutput(); err != nil {
		c.t.Fatalf("kubeadm %s: %v\n%s", phase, err, out)
	}
}

// render has kubeadm write the static Pods, patches applied, into dir.
func (c *cluster) render(dir string) {
	fx.Must(c.t, os.MkdirAll(dir, 0o700))
	c.kubeadm(dir, "control-plane", "all", "--dry-run")
}

func (c *cluster) pod(component string) *corev1.Pod {
	c.t.Helper()
	m, err := staticpod.Read(filepath.Join(filepath.Dir(c.manifest), component+".yaml"))
	fx.Must(c.t, err)
	return m.Pod
}

// start runs a container's exact command line, in place of any earlier run.
func (c *cluster) start(container corev1.Container) {
	c.t.Helper()
	if old := c.running[container.Name]; old != nil {
		old.Kill()
	}
	var program string
	if container.Name == "keyturn" {
		program = testenv.Keyturn(c.t)
	} else {
		program = testenv.Tool(c.t, container.Command[0])
	}
	cmd := exec.Command(program, slices.Concat(container.Command[1:], container.Args)...)
	cmd.Env = []string{"GOGC=400"}
	c.running[container.Name] = testenv.StartCommand(c.t, cmd)
}

// mirror returns a static Pod as the kubelet sends it to the API server.
func (c *cluster) mirror(pod *corev1.Pod) string {
	data, err := json.Marshal(pod)
	fx.Must(c.t, err)
	hash := config.Hash(data)[7:39]
	pod.Name += "-" + node
	pod.Spec.NodeName = node
	pod.Annotations = map[string]string{"kubernetes.io/config.hash": hash, corev1.MirrorPodAnnotationKey: hash}
	data, err = json.Marshal(pod)
	fx.Must(c.t, err)
	return string(data)
}

// syncAPIServer does for kube-apiserver's manifest what a kubelet would.
func (c *cluster) syncAPIServer() {
	c.t.Helper()
	pod := c.pod("kube-apiserver")
	for _, container := range pod.Spec.Containers {
		c.start(container)
	}
	mirror := c.mirror(pod)
	c.awaitAPIServer()
	_, _ = c.do(c.admin, http.MethodDelete, pods+"/kube-apiserver-"+node+"?gracePeriodSeconds=0", "") // there is none at first
	c.mustDo(http.MethodPost, pods, mirror)
}

func (c *cluster) awaitAPIServer() {
	c.t.Helper()
	for _, path := range []string{"/readyz", "/api/v1/namespaces/default", "/api/v1/namespaces/kube-system"} {
		testenv.Eventually(c.t, func() error { _, err := c.do(c.admin, http.MethodGet, path, ""); return err })
	}
}

func (c *cluster) do(kubeconfig, method, path, body string) (string, error) {
	rc, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	fx.Must(c.t, err)
	client, err := rest.HTTPClientFor(rc)
	fx.Must(c.t, err)
	defer client.CloseIdleConnections()
	req, err := http.NewRequestWithContext(c.t.Context(), method, rc.Host+path, strings.NewReader(body))
	fx.Must(c.t, err)
	req.Header.Set("Content-Type", cmp.Or(map[string]string{http.MethodPatch: "application/merge-patch+json"}[method], "application/json"))
	resp, err := client.Do(req)
	if err != nil {
		return "", err
	}
	defer func() { _ = resp.Body.Close() }()
	data, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode/100 != 2 {
		err = fmt.Errorf("%s %s: %s: %s", method, path, resp.Status, bytes.TrimSpace(data))
	}
	return string(data), err
}

func (c *cluster) mustDo(method, path, body string) string {
	c.t.Helper()
	data, err := c.do(c.admin, method, path, body)
	fx.Must(c.t, err)
	return data
}
