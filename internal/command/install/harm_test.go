package install

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/keyturn-project/keyturn/internal/command/defaults"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

func (m machine) mode(path string) os.FileMode {
	m.t.Helper()
	info, err := os.Stat(m.root + path)
	fx.Must(m.t, err)
	return info.Mode().Perm()
}

func TestConfigsThatEveryoneCanRead(t *testing.T) {
	const theirs = "/etc/kubernetes/enc/enc.yaml"
	m := newMachine(t, encrypting(theirs, filepath.Dir(theirs), filepath.Dir(theirs)))
	for _, path := range []string{theirs, publishedPath} {
		m.write(path, configWith(staticKey))
		fx.Must(t, os.Chmod(m.root+path, 0o644))
	}

	const unit = "/etc/systemd/system/kube-apiserver.service"
	m.write(unit, "[Service]\nUser=kube\nExecStart=/bin/kube-apiserver --etcd-servers=http://127.0.0.1:1 --encryption-provider-config="+publishedPath+"\n")
	_, err := Systemd{Common: Common{Root: m.root, Now: time.Now()}, Share: new(false), ServerUnit: unit}.Plan(t.Context())
	if err == nil {
		t.Fatal("the mode of a file that another user's server reads was not refused")
	}
	fx.Contains(t, err.Error(), "chmod o-rwx "+publishedPath)

	m.install(Kubeadm{Layout: OwnPod})
	fx.Equal(t, "the source's mode", m.mode(theirs), 0o600)
	fx.Equal(t, "the published file's mode", m.mode(publishedPath), 0o600)

	certificate := tree(defaults.Dir).certificate()
	m.write(certificate, "damaged")
	fx.Must(t, os.Chmod(m.root+certificate, 0o644))
	m.install(Kubeadm{})
	fx.Equal(t, "the mode of a new client key", m.mode(certificate), 0o600)
}

func TestASecondManifestOfOnePod(t *testing.T) {
	m := newMachine(t, "")
	m.write("/etc/kubernetes/manifests/.kube-apiserver.yaml.swp", m.read(defaults.Manifest))
	m.write("/etc/kubernetes/manifests/README", "not a Pod")
	m.install(Kubeadm{Layout: OwnPod})
	for _, original := range []string{defaults.Manifest, ownPodPath} {
		m.write(original+".bak", m.read(original))
		_, err := m.plan(Kubeadm{})
		if err == nil {
			t.Fatalf("%s.bak was passed over", original)
		}
		fx.Contains(t, err.Error(), original+".bak")
		fx.Must(t, os.Remove(m.root+original+".bak"))
	}
}

func TestClusterAPIMakesAKeyOnlyOnAnInit(t *testing.T) {
	var example struct {
		Spec struct {
			KubeadmConfigSpec struct{ PreKubeadmCommands []string }
		}
	}
	fx.Must(t, yaml.Unmarshal([]byte(readFile(t, "../../../examples/cluster-api/control-plane.yaml")), &example))
	const initial, join = "---\nkind: ClusterConfiguration\n---\nkind: InitConfiguration\n", "kind: JoinConfiguration\n"
	for _, c := range []struct{ path, content, want string }{
		{"/run/kubeadm/kubeadm.yaml", initial, "init"},
		{"/run/kubeadm/kubeadm-join-config.yaml", join, "install"},
		{"/etc/kubeadm.yml", initial, "init"}, // Ignition has one path for both
		{"/etc/kubeadm.yml", join, "install"},
		{"/etc/elsewhere.yml", initial, ""},
	} {
		m := machine{t: t, root: t.TempDir()}
		m.write(c.path, c.content)
		script := strings.NewReplacer(" /etc/", " "+m.root+"/etc/", " /run/", " "+m.root+"/run/").Replace(example.Spec.KubeadmConfigSpec.PreKubeadmCommands[0])
		out, err := exec.Command("sh", "-c", `keyturn() { printf %s "$1"; }`+"\n"+script).Output()
		fx.Equal(t, "the command for "+c.path, string(out), c.want)
		fx.Equal(t, "whether it fails for "+c.path, err != nil, c.want == "")
	}
}
