package install

import (
	"strings"
	"testing"

	"github.com/keyturn-project/keyturn/internal/command/defaults"
	"github.com/keyturn-project/keyturn/internal/recovery"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

// The installer's only memory is the Pod or the patch that it wrote, so these
// have Kubernetes' version and none of their own. A later one must find in them
// every choice that the operator made.
func TestSamplesAreRecalled(t *testing.T) {
	for layout, path := range map[Layout]string{OwnPod: ownPodPath, Sidecar: defaults.Patches + "/" + PatchName} {
		t.Run(string(layout), func(t *testing.T) {
			earlier := newMachine(t, "")
			earlier.install(Kubeadm{
				Layout: layout, Dir: "/etc/keys", Source: "/srv/keys/source.yaml", StateDir: "/srv/state", Listen: ":9999", Share: new(layout == OwnPod),
				Image: "example.com/keyturn:v0.2.0", Mounts: []string{"/run/kms"}, Args: []string{"--rotate-every=90d"},
			})
			m := newMachine(t, "")
			m.write(path, string(fx.Sample(t, "format1/"+string(layout)+".yaml", []byte(earlier.read(path)))))
			for _, config := range []string{"/srv/keys/source.yaml", "/etc/keys/live/encryption.yaml"} {
				m.write(config, earlier.read(config))
			}
			m.install(Kubeadm{Common: Common{Recovery: recovery.Choice{None: true}}}) // the schedule now needs that
			fx.Contains(t, m.read(path), "--publish=/etc/keys/live/encryption.yaml", "--config=/srv/keys/source.yaml", "--state-dir=/srv/state", "--listen=:9999",
				"image: example.com/keyturn:v0.2.0", "mountPath: /run/kms", "--rotate-every=90d")
			fx.Equal(t, "sharing", strings.Contains(m.read(path), "--share-secret=/etc/kubernetes/pki/sa.key"), layout == OwnPod)
		})
	}
}
