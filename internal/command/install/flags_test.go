package install

import (
	"strings"
	"testing"

	"github.com/keyturn-project/keyturn/internal/command/defaults"
	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/recovery"
	"github.com/keyturn-project/keyturn/internal/statedir"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

func TestMergeFlags(t *testing.T) {
	const earlier = "--rotate-every 90d --share-secret=a -v 2 --auto-scrub --share-secret b"
	for given, want := range map[string]string{
		"--drain=5s":                         "--rotate-every 90d --share-secret=a --share-secret b -v 2 --auto-scrub --drain=5s",
		"--auto-scrub=false -v3":             "--rotate-every 90d --share-secret=a --share-secret b -v3 --auto-scrub=false",
		"--share-secret c --rotate-every=1d": "--rotate-every=1d --share-secret c -v 2 --auto-scrub",
		"-- --drain=5s":                      "--drain=5s",
		"":                                   "",
	} {
		fx.Equal(t, "with "+given, strings.Join(mergeFlags(strings.Fields(earlier), strings.Fields(given)), " "), want)
	}
}

func TestOneMoreFlagKeepsTheRest(t *testing.T) {
	m := newMachine(t, "")
	m.install(Kubeadm{Args: []string{"--rotate-every=90d"}})
	m.install(Kubeadm{Args: []string{"--drain=2m"}})
	fx.Contains(t, m.read(ownPodPath), "--share-secret="+saKey, "--rotate-every=90d", "--drain=2m", "--client-ca-file=/etc/kubernetes/pki/ca.crt")
	fx.Equal(t, "what giving the first again does to the Pod", m.install(Kubeadm{Args: []string{"--rotate-every=90d"}}).OwnPod, "")

	m = serviceMachine(t)
	m.installService(Systemd{ServerUnit: "kube-apiserver", Dir: "/srv/keyturn", StateDir: "/srv/state", Args: []string{"--rotate-every=90d"}})
	m.write("/etc/default/kube-apiserver", "ETCD=--etcd-servers=https://new:2379\n")
	m.installService(Systemd{Args: []string{"--drain=4m"}})
	fx.Contains(t, m.read(UnitPath), "--share-secret=/srv/pki/sa.key", "--etcd-servers=https://new:2379", "--kubeconfig=/srv/keyturn/", "--state-dir=/srv/state \\\n    --rotate-every=90d \\\n    --drain=4m\n")
}

// The sample is a unit as the second release wrote it, with the installer's flags among the operator's.
func TestEarlierUnitIsRecalled(t *testing.T) {
	none := Common{Recovery: recovery.Choice{None: true}}
	m := serviceMachine(t)
	m.write(UnitPath, string(fx.Sample(t, "format1/keyturn.service", nil)))
	m.installService(Systemd{Common: none})
	fx.Contains(t, m.read(UnitPath), "--etcd-servers=https://old:2379", "--share-secret=/srv/pki/sa.key", "--rotate-every=90d", "/source\n")

	plan := m.installService(Systemd{ServerUnit: "kube-apiserver"})
	fx.Contains(t, m.read(UnitPath), "--etcd-servers=https://a:2379", "--share-secret=/srv/pki/sa.key", "--client-ca-file=")
	fx.Equal(t, "the operator's flags", strings.Join(plan.RunFlags, " "), "--auto-rewrite --rotate-every=90d")
}

func TestANewKeyIsRecordedAndAESGCMWarnedOf(t *testing.T) {
	m := newMachine(t, "")
	fx.Contains(t, warnings(m.install(Kubeadm{Common: Common{Provider: config.AESGCM}}).Plan), "200,000 writes")
	source, err := config.Open(m.root + ownSource)
	fx.Must(t, err)
	fx.Same(t, "the keys that keyturn made", recovery.MadeIn(statedir.OpenArchive(m.root+defaults.StateDir).History()), []config.Key{source.Shape().WriteKey("secrets")})
	scheduled := m.install(Kubeadm{Common: Common{Provider: config.AESGCM}, Args: []string{"--rotate-every=7d"}})
	fx.Equal(t, "warnings with a schedule", warnings(scheduled.Plan), "")
}
