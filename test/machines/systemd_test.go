//go:build machines

package machines

import (
	"strings"
	"testing"

	"github.com/keyturn-project/keyturn/internal/kube/staticpod"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

// TestSystemd runs kube-apiserver as a service, as clusters without kubeadm do,
// and installs keyturn from its unit.
func TestSystemd(t *testing.T) {
	_, m := newCluster(t, encrypting)
	pod, err := staticpod.Read(m.path(manifest))
	fx.Must(t, err)
	m.write("/etc/default/kube-apiserver", `FLAGS="`+strings.Join(pod.Container.Command[1:], " \\\n  ")+"\"\n")
	m.write("/etc/systemd/system/kube-apiserver.service", `[Service]
EnvironmentFile=/etc/default/kube-apiserver
ExecStart=/cache/`+kubeVersion+`/bin/kube-apiserver $FLAGS $MORE
`)
	m.restartedBy("mv " + manifest + " .; while pgrep --exact kube-apiserver; do sleep 1; done; systemctl start kube-apiserver")

	m.must("dpkg --install /dist/keyturn_*_amd64.deb")
	steps := runbook(t, "systemd.md", "Installing as a service", 1)
	m.must("ADMIN_KUBECONFIG=/etc/kubernetes/admin.conf\n"+steps[0], `The RBAC for the user "keyturn" is applied`)
	m.write("/etc/systemd/system/kube-apiserver.service.d/keyturn.conf", `[Service]
Environment="MORE=--encryption-provider-config=`+published+` --encryption-provider-config-automatic-reload=true"
`)
	m.restartedBy("systemctl daemon-reload && systemctl restart kube-apiserver")
	m.must("keyturn wait --for=live")
	m.must("keyturn install systemd", "Nothing to change")
	m.eventually("systemctl show --property=StatusText keyturn | grep InSync")

	m.must("systemctl reload keyturn")
	m.eventually("journalctl --unit=keyturn | grep 'Reloading on request'")
	before := m.writeKey()
	m.must("keyturn rotate --ignore-preflight-errors=StaticPods") // the other components are still static Pods
	m.rotatedFrom(before)

	m.must("systemctl show --property=NRestarts keyturn; systemctl kill --signal=STOP keyturn", "NRestarts=0")
	m.eventually("journalctl --unit=keyturn | grep 'Watchdog timeout'")
	m.eventually("systemctl show --property=NRestarts keyturn | grep =1 && systemctl is-active keyturn")
	m.must("keyturn wait --for=live")
}
