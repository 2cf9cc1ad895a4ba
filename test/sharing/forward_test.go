package sharing

import (
	"slices"
	"strings"
	"testing"

	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/test/rig"
)

func TestAStaleSaveIsNotShared(t *testing.T) {
	t.Parallel()
	etcd := testenv.StartEtcd(t, testenv.EtcdOptions{})
	both := newMachines(t, etcd, 2, "--share-secret", newSecret(t))
	cp1, cp2 := both[0], both[1]
	for _, m := range both {
		m.Seed(aescbc("a"))
		m.API.Start()
		m.StartDaemon()
	}
	awaitGeneration(1, aescbc("a"), cp1, cp2)
	notShared := func(generation int) {
		t.Helper()
		for _, m := range []*rig.Machine{cp2, cp1} { // the command makes a pass
			fx.Equal(t, "generations on "+m.Name, len(summary(t, m).Generations), generation)
		}
		cp2.Expect(0, "share", "--take=cluster")
	}

	t.Log("a finished change replaces a key, which stays as a reader")
	cp1.Deliver(aescbc("b", "a"))
	awaitGeneration(2, aescbc("b", "a"), cp1, cp2)
	rig.Hurry(nil, both, rig.InSync)
	cp2.Deliver("# stale\n" + aescbc("a"))
	fx.Contains(t, cp2.AwaitReason(status.Waiting, status.ApprovalNeeded).Message, "aescbc/a, which was replaced at")
	notShared(2)

	t.Log("a machine that joins later has never seen that key write")
	late := rig.NewMachine(t, "cp3").WithAPIServer(testenv.APIServerOptions{Etcd: etcd, Hostname: "cp3"})
	late.Deliver(aescbc("a", "b"))
	late.StartDaemon()
	fx.Contains(t, late.AwaitReason(status.Waiting, status.ApprovalNeeded).Hint, "--allow=old-key")
	fx.Equal(t, "its published file", late.PublishedText(), "")
	late.Daemon.Stop()
	cp1.Expect(0, "member", "remove", "cp3", "--force")

	t.Log("a revocation is staging, so the revoked key still writes")
	rig.Hurry(nil, both, rig.InSync)
	_, stderr, _ := cp1.Keyturn("rotate", "--revoke", "--timeout=1ms")
	fx.Contains(t, stderr, "New key")
	awaitGeneration(3, cp1.SourceText(), cp1, cp2)
	cp2.Await("the stage", func(status.Status) bool { return strings.Count(cp2.PublishedKeys("secrets"), "/") == 3 })
	cp2.Deliver("# stale\n" + aescbc("b", "a"))
	cp2.AwaitReason(status.Refused, status.KeyRevoked)
	notShared(3)
}

func TestNoStepIsTakenBlind(t *testing.T) {
	t.Parallel()
	etcd := testenv.StartEtcd(t, testenv.EtcdOptions{})
	both := newMachines(t, etcd, 2)
	cp1, cp2 := both[0], both[1]
	withCluster := cp1.Flags
	cp1.Seed(aescbc("a"))
	cp1.API.Start()
	fx.Must(t, cp1.API.PutSecret("default", "db", "value"))

	t.Log("a first start with a mistyped prefix, while its API server is down")
	typo := rig.NewMachine(t, "cp2")
	typo.Flags = slices.Concat(cp2.Flags, []string{"--etcd-prefix=/registy"})
	typo.Deliver(aescbc("other"))
	typo.StartDaemon()
	fx.Contains(t, typo.AwaitReason(status.Waiting, status.NoEvidence).Message, "no new cluster")
	fx.Equal(t, "its published file", typo.PublishedText(), "")
	typo.Daemon.Stop()

	t.Log("a daemon that cannot see the other server only adds readers")
	cp1.Blind = true
	cp1.Deliver(aescbc("b", "a"))
	for _, flags := range [][]string{nil, {"--kubeconfig", cp1.API.Kubeconfig}} {
		cp1.Flags = flags
		cp1.StartDaemon()
		fx.Contains(t, cp1.AwaitReason(status.Waiting, status.PeersUnseen).Hint, "--single-server")
		fx.Equal(t, "published keys", cp1.PublishedKeys("secrets"), "aescbc/a aescbc/b")
		cp1.Daemon.Stop()
	}
	cp1.Deliver(cp1.PublishedText())
	cp1.StartDaemon()
	rig.Hurry(nil, both[:1], rig.InSync)
	fx.Contains(t, cp1.Expect(1, "rotate"), "--single-server")
	cp1.Daemon.Stop()

	t.Log("a peer's first file is trusted, and its server comes back without the flag")
	cp1.Flags = withCluster
	cp1.StartDaemon()
	cp2.Deliver(cp1.SourceText())
	cp2.StartDaemon()
	awaitPublished(cp2, "aescbc/a aescbc/b")
	cp1.AwaitInSync()
	args := cp2.API.Args
	cp2.API.Args = slices.DeleteFunc(slices.Clone(args), func(arg string) bool { return strings.HasPrefix(arg, "--encryption-provider-config") })
	cp2.API.Launch()
	s := cp1.AwaitReason(status.Waiting, status.PeerPending)
	fx.Contains(t, s.Message, "cp2", "cannot read aescbc/a")
	cp2.API.Kill()
	cp2.API.Args = args
	cp2.API.Start()
	cp1.AwaitInSync()

	t.Log("--single-server does not override a peer that has been seen")
	cp1.Daemon.Stop()
	cp1.Flags, cp1.Blind = nil, false
	cp1.Deliver(aescbc("b", "a"))
	cp1.StartDaemon()
	fx.Contains(t, cp1.AwaitReason(status.Waiting, status.PeersUnseen).Message, "cp2")
}
