//go:build machines

package machines

import (
	"strings"
	"testing"

	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

// upgradeWithConfig is the form of upgrade that cannot take --patches.
func (m *machine) upgradeWithConfig(patches string) {
	m.t.Helper()
	m.write("/root/upgrade.yaml", `apiVersion: kubeadm.k8s.io/v1beta4
kind: UpgradeConfiguration
apply:
  kubernetesVersion: v`+kubeVersion+`
  forceUpgrade: true
  etcdUpgrade: false
  certificateRenewal: false
  skipPhases: [preflight, addon]
  patches: {directory: "`+patches+`"}
`)
	m.restartedBy("kubeadm upgrade apply --yes --config upgrade.yaml", "SUCCESS")
}

// TestSidecar installs a sidecar on a cluster with no config, and puts
// it through upgrades and both changes of layout.
func TestSidecar(t *testing.T) {
	_, m := newCluster(t, plaintext)
	before := m.read(manifest)
	m.must("dpkg --install /dist/keyturn_*_amd64.deb")
	m.fails(install, "needs a recovery key")
	m.fails(install+sealed, "is not on this machine", "--image-file", "--namespace k8s.io images import")
	m.fails(install+sealed+" --image-file /dist/SHA256SUMS", "cannot import keyturn's image")
	m.fails(install+sealed+" --image-file /cache/dist-"+released+"/keyturn_*_image.tar", "does not hold the image")
	fx.Equal(t, "the manifest after a refusal", m.read(manifest), before)

	m.getKeyturn("/dist")
	m.restartedBy(install+sealed+" --layout=sidecar"+quick, "update kube-system/kubeadm-config")
	m.must("ctr --namespace k8s.io images list | grep localhost/keyturn", "io.cri-containerd.pinned=pinned")
	m.must("keyturn wait --for=rewritten")
	m.storedUnder("secretbox/key1")
	m.rotate(source)

	// A plain upgrade takes the sidecar, and leaves the data readable.
	m.restartedBy(upgrade, "SUCCESS")
	m.fails("keyturn status", "keyturn install kubeadm --apply")
	m.upgradeWithConfig("/etc/kubernetes/patches")
	m.eventually("keyturn wait --for=live")
	m.must(install, "Nothing to change")

	m.restartedBy(install + " --layout=pod")
	m.must("keyturn wait --for=live")
	if strings.Contains(m.read(manifest), "localhost/keyturn") {
		t.Fatal("the sidecar is still in the API server's Pod")
	}
	m.restartedBy(install + " --layout=sidecar")
	m.must("keyturn wait --for=live; [ ! -e " + ownPod + " ]; pgrep --list-full --exact keyturn | grep -e --drain=5s")

	m.restartedBy(install + " --remove")
	m.restartedBy(upgrade, "SUCCESS")
	m.fails("pgrep --exact keyturn")
	m.storedUnder("secretbox/")
}

// TestUpgradeFromTheRelease installs the released keyturn on two machines by its
// own manual, on a cluster that has a config, and upgrades one machine at a time.
func TestUpgradeFromTheRelease(t *testing.T) {
	n, first := newCluster(t, encrypting)
	second := n.machine(2)
	second.write(operators, operatorsConfig)
	second.join(first, "kubeadm join $JOIN")
	for _, m := range []*machine{first, second} {
		m.getKeyturn("/cache/dist-" + released)
		m.restartedBy(install + quick)
	}
	first.must("keyturn wait --for=live")

	steps := runbook(t, "upgrading.md", "keyturn", 1)[0]
	first.restartedBy(steps)
	first.must("[ ! -e "+ownPod+" ]; pgrep --list-full --exact keyturn | grep --invert-match share-secret", "--drain=5s")
	first.rotate(operators, second)

	second.restartedBy(steps)
	for _, m := range []*machine{first, second} {
		m.eventually("keyturn status --check")
	}
	second.restartedBy(install + " --layout=pod")
	second.rotate(operators, first)
	first.restartedBy(upgrade+" --patches /etc/kubernetes/patches", "SUCCESS")
	second.restartedBy(upgradeNode)
	for _, m := range []*machine{first, second} {
		m.eventually("keyturn wait --for=live")
		m.must(install, "Nothing to change")
	}
}

// The first release left the ClusterConfiguration to the operator.
func TestUpgradeFromTheFirstRelease(t *testing.T) {
	_, m := newCluster(t, encrypting)
	m.getKeyturn("/cache/dist-" + firstRelease)
	m.restartedBy(install + quick)
	m.must("keyturn wait --for=live")

	m.getKeyturn("/dist")
	m.restartedBy(install+sealed+" --layout=pod", "update kube-system/kubeadm-config")
	m.rotate(operators)
	m.restartedBy(upgrade, "SUCCESS")
	m.eventually("keyturn wait --for=live")
}

// join runs a script that joins the machine to first's cluster, with the
// arguments of "kubeadm join" in $JOIN. From then on the Secret is read there too.
func (m *machine) join(first *machine, script string) {
	m.t.Helper()
	m.must("JOIN='" + first.joinArguments() + "'\n" + script)
	m.awaitMirrorPod()
	m.eventually("kubectl --server=https://" + m.address + ":6443 get --raw=/readyz")
	m.startReading()
}
