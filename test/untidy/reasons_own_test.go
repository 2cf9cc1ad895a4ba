package untidy

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/test/rig"
)

func justWait(string) {}

// unpublished returns a machine with no published file, whose etcd has Secrets under "a".
func unpublished(t *testing.T) *rig.Machine {
	m := rig.NewMachine(t, "cp1").WithAPIServer(testenv.APIServerOptions{})
	m.API.Etcd.LoadSecrets(testenv.Secrets{EncryptionConfig: file(t, aescbc("a")), Count: 3})
	return m
}

func startOncePublished(m *rig.Machine) {
	m.Await("the first publish", func(s status.Status) bool { return s.PublishedHash != "" })
	m.API.Start()
}

func withoutFlag(flags []string, prefix string) []string {
	return slices.DeleteFunc(slices.Clone(flags), func(flag string) bool { return strings.HasPrefix(flag, prefix) })
}

func shareFlag(t *testing.T) string {
	return "--share-secret=" + testenv.WriteFile(t, "sa.key", fx.Secret("share"))
}

// Each row of own makes its servers.
var own = []wayOut{
	{status.KeyMissing, "add those keys as readers", func(t *testing.T, s *scene) func(string) {
		s.Machine = unpublished(t)
		s.Deliver(aescbc("b"))
		s.StartDaemon()
		return func(string) {
			s.Deliver(aescbc("b", "a"))
			startOncePublished(s.Machine)
		}
	}},
	{status.NoEvidence, "--etcd-prefix", func(t *testing.T, s *scene) func(string) {
		s.Machine = unpublished(t)
		s.API.Etcd.Put(ledgerKey, []byte(`{"version": 1, "members": {}}`)) // or it would pass for a new cluster
		s.Flags = append(s.Flags, "--etcd-prefix=/regsitry")
		s.Deliver(aescbc("a"))
		s.StartDaemon()
		return func(string) {
			restartDaemon(s.Machine, "--etcd-prefix=/registry")
			startOncePublished(s.Machine)
		}
	}},
	{status.KeyUnsealed, "bring that etcd back", func(t *testing.T, s *scene) func(string) {
		other := testenv.StartEtcd(t, testenv.EtcdOptions{})
		source := func(keys ...string) string {
			return aescbc("a") + fx.Block("podtemplates", fx.Static("aescbc", keys...))
		}
		override := "--etcd-servers-overrides=/podtemplates#" + other.Endpoints[0]
		s.Machine = adopting(t, "cp1", testenv.APIServerOptions{Flags: []string{override}}, source("a"), override)
		s.AwaitInSync()
		other.Stop()
		s.Deliver(source("b", "a"))
		return func(string) { other.Start() }
	}},
	{status.NotLive, "", func(t *testing.T, s *scene) func(string) {
		s.Machine = adopting(t, "cp1", testenv.APIServerOptions{}, aescbc("a"))
		s.Deliver(aescbc("a", "b"))
		return func(string) { s.AwaitInSync() } // by the server's own poll
	}},
	{status.Draining, "", func(t *testing.T, s *scene) func(string) {
		s.Machine = adopting(t, "cp1", testenv.APIServerOptions{}, aescbc("a"), "--drain=30s")
		s.Deliver(aescbc("b"))
		return justWait
	}},
	{status.Rewriting, "", func(t *testing.T, s *scene) func(string) {
		s.Machine = adopting(t, "cp1", testenv.APIServerOptions{}, aescbc("b", "a"), "--auto-rewrite", "--rewrite-qps=2")
		s.API.Etcd.LoadSecrets(testenv.Secrets{EncryptionConfig: file(t, aescbc("a")), Count: 20})
		s.Deliver(aescbc("b"))
		return justWait
	}},
	{status.APIServerRejects, "a missing feature gate", func(t *testing.T, s *scene) func(string) {
		const gate = "--feature-gates=KMSv1=true"
		s.Machine = adopting(t, "cp1", testenv.APIServerOptions{}, aescbc("a"), gate)
		s.Deliver(fx.File(fx.Static("aescbc", "a"), fx.KMS("v1", "legacy", fx.Plugin(t), 30*time.Second)))
		return func(string) { s.API.Args = append(s.API.Args, gate) }
	}},
	{status.APIServerElsewhere, "restart it with --encryption-provider-config naming the published file", func(t *testing.T, s *scene) func(string) {
		s.Machine = rig.NewMachine(t, "cp1").WithAPIServer(testenv.APIServerOptions{})
		args := s.API.Args
		s.API.Args = withoutFlag(args, "--encryption-provider-config")
		s.API.Start()
		s.Deliver(aescbc("a"))
		s.StartDaemon()
		return func(string) {
			s.API.Args = args
			s.API.Restart()
		}
	}},
	{status.ReloadOverdue, "restart it, with --encryption-provider-config-automatic-reload=true", func(t *testing.T, s *scene) func(string) {
		s.Machine = adopting(t, "cp1", testenv.APIServerOptions{NoAutoReload: true}, aescbc("a"))
		s.Deliver(aescbc("a", "b"))
		return func(string) { s.API.Args = append(s.API.Args, "--encryption-provider-config-automatic-reload=true") }
	}},
	{status.PeerPending, "deliver the same source to cp2", func(t *testing.T, s *scene) func(string) {
		cp2 := s.withPeer(t)
		s.Deliver(aescbc("b", "a"))
		return func(string) { cp2.Deliver(aescbc("b", "a")) }
	}},
	{status.PeerKeyMismatch, "put one secret under a new key name in the source of every machine", func(t *testing.T, s *scene) func(string) {
		cp2 := s.withPeer(t)
		s.Deliver(aescbc("b", "a"))
		cp2.Deliver(regenerated(aescbc("b", "a"), "b"))
		hurry(because(status.PeerKeyMismatch), s.Machine, cp2)
		return func(string) {
			s.Deliver(aescbc("c", "a"))
			cp2.Deliver(aescbc("c", "a"))
		}
	}},
	{status.UnknownAPIServer, "install keyturn there", func(t *testing.T, s *scene) func(string) {
		store := testenv.StartEtcd(t, testenv.EtcdOptions{})
		cp2 := rig.NewMachine(t, "cp2").WithAPIServer(testenv.APIServerOptions{Etcd: store, Hostname: "cp2"})
		cp2.Seed(aescbc("a", "b"))
		cp2.API.Start()
		s.Machine = adopting(t, "cp1", testenv.APIServerOptions{Etcd: store, Hostname: "cp1"}, aescbc("a", "b"))
		s.Deliver(aescbc("b", "a"))
		return func(string) { cp2.StartDaemon() }
	}},
	{status.DuplicateMember, "give each machine its own --member-name", func(t *testing.T, s *scene) func(string) {
		store := testenv.StartEtcd(t, testenv.EtcdOptions{})
		first := adopting(t, "cp1", testenv.APIServerOptions{Etcd: store, Hostname: "cp1"}, aescbc("a"))
		s.peers = append(s.peers, first)
		s.Machine = adopting(t, "cp1", testenv.APIServerOptions{Etcd: store, Hostname: "cp2"}, aescbc("a"))
		return func(string) { restartDaemon(s.Machine, "--member-name=cp2") }
	}},
	{status.Verifying, "", func(t *testing.T, s *scene) func(string) {
		s.Machine = adopting(t, "cp1", testenv.APIServerOptions{}, aescbc("a", "b"))
		s.Daemon.Stop()
		s.Deliver(aescbc("b", "a"))
		s.StartDaemon()
		return justWait
	}},
	{status.EtcdElsewhere, "give keyturn the API server's own --etcd-servers", func(t *testing.T, s *scene) func(string) {
		other := testenv.StartEtcd(t, testenv.EtcdOptions{})
		other.LoadSecrets(testenv.Secrets{Count: 1})
		s.Machine = rig.NewMachine(t, "cp1").WithAPIServer(testenv.APIServerOptions{})
		right := s.Flags
		s.Flags = append(withoutFlag(right, "--etcd-servers"), other.Flags()...)
		s.Seed(aescbc("a"))
		s.API.Start()
		s.Deliver(aescbc("b"))
		s.StartDaemon()
		return func(string) {
			s.Flags = right
			restartDaemon(s.Machine)
		}
	}},
	{status.EtcdOverrideMissing, "restart keyturn, with the API server's etcd flags", func(t *testing.T, s *scene) func(string) {
		override := "--etcd-servers-overrides=/events#" + testenv.StartEtcd(t, testenv.EtcdOptions{}).Endpoints[0]
		s.Machine = adopting(t, "cp1", testenv.APIServerOptions{Flags: []string{override}}, aescbc("a"))
		s.Deliver(aescbc("b"))
		return func(string) { restartDaemon(s.Machine, override) }
	}},
	{status.PeersUnseen, "give keyturn its cluster flags again", func(t *testing.T, s *scene) func(string) {
		cp2 := s.withPeer(t)
		flags := s.Flags
		s.Flags = nil
		restartDaemon(s.Machine)
		s.Deliver(aescbc("b", "a"))
		cp2.Deliver(aescbc("b", "a"))
		return func(string) { restartDaemon(s.Machine, flags...) }
	}},
	{status.KeyRevoked, "the published file has the current key", func(t *testing.T, s *scene) func(string) {
		s.Machine = adopting(t, "cp1", testenv.APIServerOptions{}, aescbc("a"))
		s.AwaitInSync()
		rotate(t, s.Machine, "--revoke")
		s.Deliver(aescbc("a"))
		return func(string) { s.Deliver(s.PublishedText()) }
	}},
	{status.SourceUnshared, `on the first machine, run "keyturn init"`, func(t *testing.T, s *scene) func(string) {
		s.Machine = rig.NewMachine(t, "cp1").WithAPIServer(testenv.APIServerOptions{})
		s.Flags = append(s.Flags, shareFlag(t))
		s.StartDaemon()
		return func(string) {
			_, stderr, exit := testenv.Run(t, "init", s.Source)
			fx.Equal(t, "exit status of init, which said "+stderr, exit, 0)
			startOncePublished(s.Machine)
		}
	}},
	{status.SourceConflict, "--take=cluster", func(t *testing.T, s *scene) func(string) {
		first, share := s.withPeer(t), shareFlag(t)
		s.Daemon.Stop()
		restartDaemon(first, share)
		first.AwaitInSync()
		s.Deliver(aescbc("a", "b"))
		restartDaemon(s.Machine, share)
		return func(string) { s.Expect(0, "share", "--take=cluster") }
	}},
	{status.LedgerRestored, "start keyturn there", func(t *testing.T, s *scene) func(string) {
		cp2, backup := s.withPeer(t), filepath.Join(t.TempDir(), "backup.db")
		s.API.Etcd.Snapshot(backup)
		cp2.Daemon.Stop()
		s.Deliver(aescbc("a", "b"))
		hurry(inSync, s.Machine)
		s.API.Kill()
		cp2.API.Kill()
		s.API.Etcd.Restore(backup)
		s.API.Start()
		cp2.API.Start()
		return func(string) { cp2.StartDaemon() }
	}},
}

// withPeer makes the scene one of two members, and returns the other.
func (s *scene) withPeer(t *testing.T) *rig.Machine {
	cp1, cp2 := pair(t, aescbc("a"))
	s.Machine, s.peers = cp1, []*rig.Machine{cp2}
	return cp2
}
