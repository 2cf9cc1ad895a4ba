// Command demo shows keyturn stopping a destructive edit and completing a
// rotation, with a real etcd and kube-apiserver on loopback.
package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/testenv"
	"github.com/keyturn-project/keyturn/test/rig"
)

func main() { os.Exit(run(demo)) }

func demo(t *session) {
	fresh := func() string {
		f, err := config.Generate(config.AESCBC, []string{"secrets"})
		t.check(err)
		return string(f.Bytes())
	}
	say("Starting etcd, kube-apiserver and keyturn, and storing 1,204 Secrets. So that each state holds still, the daemon has --auto-rewrite=false.")
	m := rig.NewMachine(t, "cp1").WithAPIServer(testenv.APIServerOptions{})
	source := fresh()
	m.Deliver(source)
	m.StartDaemon()
	m.Expect(0, "wait", "--for=published")
	m.API.Etcd.LoadSecrets(testenv.Secrets{EncryptionConfig: m.Published, Count: 1204, Size: 1})
	m.API.Start()
	m.AwaitInSync()
	show := func(exit int, args ...string) {
		fmt.Printf("$ keyturn %s\n%s", strings.Join(args, " "), m.Expect(exit, args...))
	}
	show(0, "status")

	say("A playbook runs twice, and generates the key again. kube-apiserver would load that, and lose every Secret.")
	m.Deliver(fresh())
	show(1, "wait", "--for=live")

	say("Someone replaces the key by one with a new name. keyturn writes with it, and keeps the old one, which is in use.")
	key := strings.TrimPrefix(strings.Fields(m.PublishedKeys("secrets"))[0], "aescbc/")
	m.Deliver(strings.ReplaceAll(fresh(), key, "replacement"))
	say("(The demo restarts the API server rather than wait a minute for each of its polls.)")
	machines := []*rig.Machine{m}
	rig.Hurry(nil, machines, func(m *rig.Machine) bool {
		s, err := m.Status()
		return err == nil && s.Reason == status.KeyInUse
	})
	show(0, "status")

	say("The edit is reverted, and the key is rotated in one command.")
	m.Deliver(source)
	rig.Hurry(nil, machines, rig.InSync)
	fmt.Println("$ keyturn rotate --keep 0")
	rotate := t.startShown(testenv.Keyturn(t), "rotate", "--keep", "0", "--state-dir", m.StateDir)
	rig.Hurry(nil, machines, func(*rig.Machine) bool { return rotate.Exited() })
	if exit := rotate.Wait(); exit != 0 {
		t.Fatalf("rotate exited with %d", exit)
	}

	say("What etcd holds now:")
	stdout, stderr, exit := testenv.Run(t, append([]string{"scan", "--config", m.Published, "--resource", "secrets"}, m.API.Etcd.Flags()...)...)
	fmt.Printf("$ keyturn scan --resource secrets ...\n%s%s", stderr, stdout)
	if exit != 0 {
		t.Fatalf("scan exited with %d", exit)
	}
}

func say(line string) { fmt.Printf("\n# %s\n", line) }
