package connect

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apiserver/pkg/features"
	utilfeature "k8s.io/apiserver/pkg/util/feature"

	"github.com/keyturn-project/keyturn/internal/store/etcd"
	"github.com/keyturn-project/keyturn/internal/testenv"
)

const kubeconfig = `
current-context: c
contexts: [{name: c, context: {cluster: c}}]
clusters: [{name: c, cluster: {server: "https://balancer.invalid:6443"}}]
`

func writeManifest(t *testing.T, pki string, flags ...string) string {
	args, _ := json.Marshal(flags)
	return testenv.WriteFile(t, "kube-apiserver.yaml", fmt.Sprintf(`
kind: Pod
spec:
  containers: [{name: kube-apiserver, args: %s, volumeMounts: [{name: pki, mountPath: /pki}]}]
  volumes: [{name: pki, hostPath: {path: %q}}]
`, args, pki))
}

func open(t *testing.T, o Options) *Cluster {
	t.Helper()
	c, err := o.Open()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c
}

func TestManifestFillsWhatFlagsLeaveOut(t *testing.T) {
	ca, other := testenv.NewCA(t).CertFile, testenv.NewCA(t).CertFile
	main, events, explicit := "https://"+testenv.Addr(t), "/events#https://"+testenv.Addr(t), "https://"+testenv.Addr(t)
	o := Options{Kubeconfig: testenv.WriteFile(t, "kubeconfig", kubeconfig), Manifest: writeManifest(t, filepath.Dir(ca),
		"--etcd-servers-overrides="+events, "--etcd-servers="+main, "--etcd-prefix=/p", "--etcd-cafile=/pki/"+filepath.Base(ca),
		"--secure-port=7443", "--feature-gates=KMSv1=true", "--encryption-provider-config=/under/no/mount")}

	c := open(t, o)
	want := etcd.Config{Servers: []string{main}, Overrides: []string{events}, Prefix: "/p", CAFile: ca}
	if diff := cmp.Diff(want, c.EtcdConfig); diff != "" {
		t.Error(diff)
	}
	if c.API.URL() != "https://127.0.0.1:7443" || !utilfeature.DefaultFeatureGate.Enabled(features.KMSv1) {
		t.Errorf("the manifest's address or gate was not applied: %s", c.API.URL())
	}

	o.EtcdServers, o.EtcdCAFile, o.EtcdPrefix, o.APIServerURL, o.KMSv1 = []string{explicit}, other, "/q", "https://localhost:1", "false"
	c = open(t, o)
	want.Servers, want.CAFile, want.Prefix = []string{explicit}, other, "/q"
	if diff := cmp.Diff(want, c.EtcdConfig); diff != "" {
		t.Error(diff)
	}
	if c.API.URL() != "https://localhost:1" || utilfeature.DefaultFeatureGate.Enabled(features.KMSv1) {
		t.Errorf("the explicit address or gate lost: %s", c.API.URL())
	}
}

func TestUnmountedPathMattersOnlyIfNeeded(t *testing.T) {
	o := Options{Manifest: writeManifest(t, "/srv", "--etcd-servers=https://"+testenv.Addr(t), "--etcd-cafile=/image/ca.crt")}
	if _, err := o.Open(); err == nil || !strings.Contains(err.Error(), "hint: pass --etcd-cafile") {
		t.Errorf("got %v", err)
	}
	o.EtcdCAFile = testenv.NewCA(t).CertFile
	if c := open(t, o); c.Etcd == nil || c.API != nil {
		t.Errorf("got %+v, want etcd alone", c)
	}
}

func TestOptionsOutliveTheWorkingDirectory(t *testing.T) {
	t.Chdir(filepath.Dir(testenv.WriteFile(t, "kubeconfig", kubeconfig)))
	data, err := json.Marshal(open(t, Options{Kubeconfig: "kubeconfig"}).Options)
	if err != nil {
		t.Fatal(err)
	}
	t.Chdir(os.TempDir())
	var o Options
	if err := json.Unmarshal(data, &o); err != nil {
		t.Fatal(err)
	}
	if c := open(t, o); c.API.URL() != "https://balancer.invalid:6443" {
		t.Errorf("got %s", c.API.URL())
	}
}

func TestWrongOptions(t *testing.T) {
	for want, o := range map[string]Options{
		"needs --kubeconfig":    {APIServerURL: "https://127.0.0.1:1"},
		"need --etcd-servers":   {EtcdPrefix: "/p"},
		"has no --etcd-servers": {Manifest: writeManifest(t, "/srv", "-c", "exec kube-apiserver --etcd-servers=x")},
		"is not a kubeconfig":   {Kubeconfig: testenv.WriteFile(t, "kubeconfig", "users: *c2VjcmV0")},
		"names no cluster":      {Kubeconfig: testenv.WriteFile(t, "kubeconfig", "")},
		"https://HOST:PORT":     {Kubeconfig: testenv.WriteFile(t, "kubeconfig", kubeconfig), APIServerURL: "http://127.0.0.1:1"},
	} {
		if _, err := o.Open(); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "c2VjcmV0") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestOwnCredentialsReachTheDaemonsCluster(t *testing.T) {
	daemon := Options{Manifest: "pod.yaml", Kubeconfig: "keyturn.conf", EtcdCAFile: "ca.crt", EtcdCertFile: "keyturn.crt", EtcdKeyFile: "keyturn.key"}
	own := Options{Kubeconfig: "admin.conf", EtcdCertFile: "root.crt", EtcdKeyFile: "root.key"}
	want := Options{Manifest: "pod.yaml", Kubeconfig: "admin.conf", EtcdCAFile: "ca.crt", EtcdCertFile: "root.crt", EtcdKeyFile: "root.key"}
	if diff := cmp.Diff(want, own.Or(daemon)); diff != "" {
		t.Errorf("with only credentials:\n%s", diff)
	}
	own.EtcdServers = []string{"https://127.0.0.1:2379"}
	if diff := cmp.Diff(own, own.Or(daemon)); diff != "" {
		t.Errorf("with an etcd of its own:\n%s", diff)
	}
}
