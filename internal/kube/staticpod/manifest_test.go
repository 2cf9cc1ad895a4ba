package staticpod

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

const patched = `
kind: Pod
metadata:
  name: kube-apiserver
  labels: {component: kube-apiserver}
spec:
  containers:
  - name: keyturn
    args: [run, --etcd-servers=https://sidecar:1]
    ports: [{name: probe-port, containerPort: 1}]
  - name: kube-apiserver
    workingDir: /etc/kubernetes
    env: [{name: PORT, value: "7443"}]
    command:
    - kube-apiserver
    - --etcd-servers-overrides=/events#https://e:1;https://e:2
    - --etcd-servers=https://a:2379,https://b:2379
    - --encryption-provider-config-automatic-reload
    - --etcd_prefix=/first
    args:
    - --etcd-servers
    - https://c:2379
    - --etcd-prefix
    - /second
    - --secure-port=$(PORT)
    - --literal=$$(PORT)-$(UNSET)
    - --profiling=false
    - --feature-gates=A=true,KMSv1=false
    - --feature-gates=kube:KMSv1=true
    - --encryption-provider-config=/enc/live.yaml
    - --etcd-cafile=/in/the/image
    ports: [{name: probe-port, containerPort: 7443}]
    volumeMounts:
    - {name: scratch, mountPath: /etc/kubernetes/pki/tmp}
    - {name: pki, mountPath: /etc/kubernetes/pki/}
    - {name: enc, mountPath: /enc, subPath: live}
    - {name: file, mountPath: /one.yaml}
  volumes:
  - {name: pki, hostPath: {path: /srv/pki}}
  - {name: enc, hostPath: {path: /srv/enc}}
  - {name: file, hostPath: {path: /srv/other.yaml}}
  - {name: scratch, emptyDir: {}}
`

func load(t *testing.T, content string) (*Manifest, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "pod.yaml")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return Read(path)
}

func TestFlags(t *testing.T) {
	m, err := load(t, patched)
	if err != nil {
		t.Fatal(err)
	}
	if got, want := m.List("etcd-servers"), []string{"https://a:2379", "https://b:2379", "https://c:2379"}; !slices.Equal(got, want) {
		t.Errorf("etcd-servers = %q, want %q", got, want)
	}
	for name, want := range map[string]string{"etcd-prefix": "/second", "secure-port": "7443", "literal": "$(PORT)-$(UNSET)", "etcd": ""} {
		if got, ok := m.Flag(name); got != want || ok != (want != "") {
			t.Errorf("Flag(%q) = %q, %v, want %q", name, got, ok, want)
		}
	}
	if !m.AutoReload() || m.isOn("profiling") || m.isOn("absent") {
		t.Error("a boolean flag was misread")
	}
	if got, _ := m.FeatureGate("KMSv1"); got != "true" {
		t.Errorf("KMSv1 = %q", got)
	}
	if got, _ := m.NamedPort("probe-port"); got != 7443 {
		t.Errorf("probe-port = %d", got)
	}
	if got, err := m.EncryptionConfig(); got != "/srv/enc/live/live.yaml" || err != nil {
		t.Errorf("EncryptionConfig() = %q, %v", got, err)
	}
	if _, err := m.File("etcd-cafile"); err == nil || !strings.Contains(err.Error(), "--etcd-cafile=/in/the/image") {
		t.Errorf("a file under no mount gave %v", err)
	}
}

func TestHostPath(t *testing.T) {
	m, err := load(t, patched)
	if err != nil {
		t.Fatal(err)
	}
	for path, want := range map[string]string{
		"/etc/kubernetes/pki/etcd/ca.crt": "/srv/pki/etcd/ca.crt",
		"/etc/kubernetes/pki":             "/srv/pki",
		"pki/ca.crt":                      "/srv/pki/ca.crt",
		"/one.yaml":                       "/srv/other.yaml",
		"/etc/kubernetes/pki2/ca.crt":     "",
		"/etc/kubernetes/pki/tmp/ca.crt":  "",
		"/etc/kubernetes/pki/../x":        "",
	} {
		if got, ok := m.HostPath(path); got != want || ok != (want != "") {
			t.Errorf("HostPath(%q) = %q, %v, want %q", path, got, ok, want)
		}
	}
}

func TestURL(t *testing.T) {
	for args, want := range map[string]string{
		`"--advertise-address=192.0.2.1"`:               "https://127.0.0.1:6443",
		`"--bind-address=192.0.2.2", "--secure-port=1"`: "https://192.0.2.2:1",
		`"--bind-address", "::"`:                        "https://127.0.0.1:6443",
		`"--bind-address=$(POD_IP)"`:                    "",
		`"--secure-port=65536"`:                         "",
	} {
		m, err := load(t, `{"kind": "Pod", "spec": {"containers": [{"args": [`+args+`]}]}}`)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := m.URL(); got != want || (err == nil) != (want != "") {
			t.Errorf("%s: URL() = %q, %v, want %q", args, got, err, want)
		}
	}
}

func TestWrongFile(t *testing.T) {
	for _, content := range []string{"", "kind: Pod", "kind: EncryptionConfiguration", "kind: Pod\nspec: *c2VjcmV0", "kind: Pod\n" + strings.Repeat("#", 1<<20)} {
		if _, err := load(t, content); err == nil || strings.Contains(err.Error(), "c2VjcmV0") {
			t.Errorf("%.40q gave %v", content, err)
		}
	}
	fifo := filepath.Join(t.TempDir(), "fifo")
	if err := syscall.Mkfifo(fifo, 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := Read(fifo); err == nil {
		t.Error("a FIFO was loaded")
	}
}

func FuzzParse(f *testing.F) {
	f.Add(patched, "/etc/kubernetes/pki/ca.crt")
	f.Add(`{"kind":"Pod","spec":{"containers":[{"args":["--","--a"],"volumeMounts":[{"name":"v","subPath":"../.."}]}],"volumes":[{"name":"v","hostPath":{}}]}}`, "../x")
	f.Fuzz(func(t *testing.T, content, path string) {
		pod, err := parse([]byte(content))
		if err != nil {
			return
		}
		m := FromPod("pod", pod)
		if host, ok := m.HostPath(path); ok && (!filepath.IsAbs(host) || host != filepath.Clean(host)) {
			t.Errorf("HostPath(%q) = %q, not a clean absolute path", path, host)
		}
		if url, err := m.URL(); err == nil && !strings.HasPrefix(url, "https://") {
			t.Errorf("URL() = %q", url)
		}
		for name := range m.flags {
			if _, ok := m.Flag(name); !ok || slices.Contains(m.List(name), "") {
				t.Errorf("flag %q is lost, or has an empty item", name)
			}
		}
	})
}
