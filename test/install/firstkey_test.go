package install_test

import (
	"os"
	"strings"
	"testing"

	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

// No daemon is started, so the ledger shows neither machine to the other.
func TestOnlyOneOfTwoInstallersMakesTheFirstKey(t *testing.T) {
	c := newCluster(t)
	c.keyturn(0, []string{"recovery-key", c.recoveryKey})
	type machine struct {
		name, source string
		install      []string
	}
	newMachine := func(name string) machine {
		dir := testenv.SocketDir(t)
		manifest := dir + "/manifests/kube-apiserver.yaml"
		fx.Must(t, os.Mkdir(dir+"/manifests", 0o700))
		fx.Must(t, os.WriteFile(manifest, []byte(c.pristine), 0o600))
		return machine{name, dir + "/keyturn/source/encryption.yaml", c.install(
			"--apiserver-manifest="+manifest, "--patches="+dir+"/patches", "--dir="+dir+"/keyturn", "--state-dir="+dir+"/state",
			"--kubeconfig=", "--cri-socket=", "--share", "--apply", "--", "--member-name="+name,
		)}
	}
	winner, loser := newMachine("cp1"), newMachine("cp2")
	won, lost := testenv.Start(t, testenv.Keyturn(t), winner.install...), testenv.Start(t, testenv.Keyturn(t), loser.install...)
	if won.Wait() != 0 {
		winner, loser = loser, winner
		won, lost = lost, won
	}
	fx.Equal(t, "status of the one that said "+won.Output(), won.Wait(), 0)
	fx.Equal(t, "status of the other, which said "+lost.Output(), lost.Wait(), 1)
	fx.Contains(t, lost.Output(), "no key was made, because the installer on "+winner.name)
	if _, err := os.Stat(loser.source); err == nil {
		t.Error("both machines have a key")
	}

	// An installer that was interrupted after its claim can be run again.
	c.keyturn(0, newMachine(winner.name).install)

	// The way out that the hint gives, for a claim whose machine is gone.
	c.etcd.Put("/keyturn/records/registry#first-key", []byte(read(t, "testdata/first-key.json")))
	c.keyturn(1, loser.install, "the installer on cp9", "keyturn init "+loser.source)
	c.keyturn(0, []string{"init", loser.source})
	c.keyturn(0, loser.install)
	fx.Equal(t, "whether it has a key", strings.Contains(read(t, loser.source), "secretbox"), true)
}
