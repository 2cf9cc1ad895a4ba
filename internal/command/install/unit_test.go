package install

import (
	"strings"
	"testing"
	"time"

	"github.com/keyturn-project/keyturn/internal/command/defaults"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

// serviceMachine has kube-apiserver as a service, with its flags in every place
// that systemd takes them from.
func serviceMachine(t *testing.T) machine {
	m, ca := machine{t: t, root: t.TempDir()}, testenv.NewCA(t)
	serving, _ := ca.Issue("kube-apiserver")
	m.write("/srv/pki/ca.pem", readFile(t, ca.CertFile))
	m.write("/srv/pki/ca-key.pem", readFile(t, ca.KeyFile))
	m.write("/srv/pki/server.pem", readFile(t, serving))
	m.write("/srv/enc.yaml", configWith(staticKey))
	m.write("/etc/hostname", "cp1\n")
	m.write("/usr/lib/systemd/system/kube-apiserver.service", "[Service]\nExecStart=/usr/bin/kube-apiserver --etcd-servers=http://wrong\n")
	m.write("/etc/systemd/system/kube-apiserver.service.d/10-flags.conf", `[Service]
WorkingDirectory=/srv
Environment=PKI=/srv/pki "PREFIX=/my prefix" ETCD=overridden
EnvironmentFile=-/none
EnvironmentFile=/etc/default/kube-apiserver
ExecStart=
ExecStart=/usr/bin/kube-apiserver $ETCD \
# --etcd-servers=http://commented \
  --client-ca-file ${PKI}/ca.pem --tls-cert-file=pki/server.pem \
  --etcd-prefix=${PREFIX} --etcd-cafile="/srv/100%% $$a.pem" $UNSET \
  --encryption-provider-config=/srv/enc.yaml --secure-port=7443 --bind-address=:: --request-timeout=3m \
  --service-account-signing-key-file=${PKI}/sa.key
`)
	m.write("/etc/default/kube-apiserver", "# a comment\r\nETCD=\"--etcd-servers=https://a:2379,https://b:2379 \\\n  --etcd-servers-overrides=/events#https://c:2379\"\n")
	return m
}

func (m machine) installService(o Systemd) *SystemdPlan {
	m.t.Helper()
	o.Root, o.Now = m.root, time.Now()
	if !o.Recovery.Made() && !host(m.root).exists(UnitPath) {
		o.Recovery.None = true
	}
	plan, err := o.Plan(m.t.Context())
	fx.Must(m.t, err)
	fx.Must(m.t, plan.Apply(m.t.Context()))
	again, err := Systemd{Common: Common{Root: m.root, Now: o.Now, Join: o.Join}}.Plan(m.t.Context())
	fx.Must(m.t, err)
	fx.Equal(m.t, "changes in a second run that repeats no option", len(again.Changes), 0)
	return plan
}

func TestServiceFromTheAPIServersUnit(t *testing.T) {
	m := serviceMachine(t)
	plan := m.installService(Systemd{ServerUnit: "kube-apiserver", Args: []string{"--auto-rewrite"}})
	fx.Contains(t, strings.ReplaceAll(m.read(UnitPath), " \\\n    ", " "),
		"--apiserver-url=https://127.0.0.1:7443 --etcd-servers=https://a:2379,https://b:2379 "+
			`"--etcd-servers-overrides=/events#https://c:2379" "--etcd-prefix=/my prefix" "--etcd-cafile=/srv/100%% $$a.pem" `+
			"--drain=3m --kubeconfig="+tree(defaults.Dir).kubeconfig()+" --share-secret=/srv/pki/sa.key --recovery-key=none "+
			"--client-ca-file=/srv/pki/ca.pem --state-dir="+defaults.StateDir+" --auto-rewrite\n")
	fx.Equal(t, "the published file", m.read(publishedPath), configWith(staticKey))
	fx.Equal(t, "the source", m.read(ownSource), configWith(staticKey))
	fx.Contains(t, m.read(tree(defaults.Dir).kubeconfig()), "certificate-authority: /srv/pki/ca.pem")
	fx.Contains(t, m.read(plan.RBAC.Path), "keyturn-status-cp1")
}

func TestOperatorsFlagsReplaceTheUnits(t *testing.T) {
	m := serviceMachine(t)
	plan := m.installService(Systemd{ServerUnit: "kube-apiserver.service", Args: []string{"--etcd-servers", "https://mine:2379", "--kubeconfig=/srv/mine"}})
	if unit := m.read(UnitPath); strings.Contains(unit, "https://a:2379") || plan.RBAC != nil || host(m.root).exists(tree(defaults.Dir).kubeconfig()) {
		t.Errorf("the installer added its own:\n%s", unit)
	}
}

func TestServiceFromAManifest(t *testing.T) {
	m := newMachine(t, "")
	m.installService(Systemd{ServerManifest: defaults.Manifest})
	fx.Contains(t, m.read(UnitPath), "--apiserver-manifest="+defaults.Manifest)
	fx.Equal(t, "the published keys", m.keys(publishedPath), "identity secretbox/key1")
}

func TestUnitsThatTellNothing(t *testing.T) {
	m := serviceMachine(t)
	m.write("/etc/systemd/system/script.service", "[Service]\nExecStart=/srv/start.sh\n")
	m.write("/etc/systemd/system/lost.service", "[Service]\nEnvironmentFile=/lost\n")
	for name, want := range map[string]string{
		"script": "no --etcd-servers in its ExecStart", "/srv/enc.yaml": "/srv/enc.yaml", "none": "there is no unit none.service", "lost": "/lost: no such file",
	} {
		_, err := Systemd{Common: Common{Root: m.root}, ServerUnit: name}.Plan(t.Context())
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), secret) {
			t.Errorf("%s: error = %v", name, err)
		}
	}
}
