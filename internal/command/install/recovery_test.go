package install

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"filippo.io/age"

	"github.com/keyturn-project/keyturn/internal/command/defaults"
	"github.com/keyturn-project/keyturn/internal/recovery"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

func newRecoveryKey(t *testing.T) recovery.Choice {
	r, err := recovery.Generate(filepath.Join(t.TempDir(), "key"))
	fx.Must(t, err)
	return recovery.Choice{Recipients: []recovery.Recipient{r}}
}

// exampleRecoveryKey is the same in every run, since the examples name its copy.
func exampleRecoveryKey(t *testing.T) recovery.Choice {
	identities, err := age.ParseIdentities(strings.NewReader(readFile(t, "../../recovery/testdata/format1/test-identity")))
	fx.Must(t, err)
	recipients, err := recovery.ParseRecipients(identities[0].(*age.HybridIdentity).Recipient().String())
	fx.Must(t, err)
	return recovery.Choice{Recipients: recipients}
}

func TestNoKeyAndNoScheduleWithoutARecoveryKey(t *testing.T) {
	m := newMachine(t, "")
	m.noRecoveryKey = true
	refused := func(o Kubeadm, want string) {
		t.Helper()
		if _, err := m.plan(o); !errors.As(err, new(OptionError)) || !strings.Contains(err.Error(), want+" needs a recovery key") {
			t.Errorf("error = %v", err)
		}
	}
	refused(Kubeadm{}, "making a key")
	m.write(ownSource, configWith(staticKey))
	m.install(Kubeadm{})
	refused(Kubeadm{Args: []string{"--rotate-every=90d"}}, "--rotate-every")
	m.install(Kubeadm{Common: Common{Recovery: recovery.Choice{None: true}}, Args: []string{"--rotate-every=90d"}})
}

func TestRecoveryKeyIsCopiedKeptAndChanged(t *testing.T) {
	m := newMachine(t, "")
	m.install(Kubeadm{Layout: OwnPod})
	var path string
	for range 2 {
		key := newRecoveryKey(t)
		plan := m.install(Kubeadm{Common: Common{Recovery: key}})
		fx.Equal(t, "what happens to the Pod", plan.OwnPod, Update)
		path, _ = m.ownPod().Flag(recoveryFlag)
		fx.Equal(t, "the copy", m.read(path), key.Recipients[0].String()+"\n")
		sees(t, m.ownPod(), path)
	}
	fx.Must(t, os.Remove(m.root+path))
	if _, err := m.plan(Kubeadm{}); err == nil || !strings.Contains(err.Error(), "pass --recovery-key again") {
		t.Errorf("without the copy, error = %v", err)
	}
}

func TestRecoveryKeyOnAJoinAndInAService(t *testing.T) {
	common := Common{Join: true, Recovery: newRecoveryKey(t)}
	m := machine{t: t, root: t.TempDir()}
	m.install(Kubeadm{Common: common})
	path, _ := m.ownPod().Flag(recoveryFlag)
	sees(t, m.ownPod(), path)
	fx.Equal(t, "where the copy is", filepath.Dir(path), tree(defaults.Dir).recovery())

	m = serviceMachine(t)
	m.installService(Systemd{Common: common, ServerUnit: "kube-apiserver"})
	m.installService(Systemd{Common: Common{Join: true}, ServerUnit: "kube-apiserver"})
	fx.Contains(t, m.read(UnitPath), "--recovery-key="+path)
}
