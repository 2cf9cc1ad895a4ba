package sharing

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/test/rig"
)

func TestBadFlags(t *testing.T) {
	t.Parallel()
	m := rig.NewMachine(t, "cp1")
	for want, flags := range map[string][]string{
		"needs at least 32":        {"--share-secret", testenv.WriteFile(t, "short", "hunter2\n")},
		"no such file":             {"--share-secret", filepath.Join(t.TempDir(), "none")},
		"--share-secret needs the": {"--share-secret", newSecret(t)},
		"--rotate-every needs the": {"--rotate-every=90d"},
		"at least a minute":        {"--rotate-every=10s"},
		"there is no such day":     {"--rotate-every=90d", "--rotate-window=* * 30 2 *"},
		"no effect without":        {"--rotate-window=* 2 * * *"},
	} {
		_, stderr, exit := testenv.Run(t, slices.Concat(m.RunArgs(), flags)...)
		fx.Contains(t, stderr, want)
		fx.Equal(t, "exit status for "+want, exit, 2)
	}
}

// No step here waits for a poll, and cp3's API server is never started.
func TestSharing(t *testing.T) {
	t.Parallel()
	etcd, secret := testenv.StartEtcd(t, testenv.EtcdOptions{}), newSecret(t)
	all := newMachines(t, etcd, 3, "--share-secret", secret)
	cp1, cp2, cp3 := all[0], all[1], all[2]
	first := aescbc("a")
	cp1.Seed(first)
	cp2.Seed(first)
	cp1.API.Start()
	cp2.API.Start()
	fx.Must(t, cp1.API.PutSecret("default", "old", "value"))

	t.Log("a schedule that cannot work says so from the start")
	cp1.Flags = append(cp1.Flags, "--rotate-every=90d")
	cp1.StartDaemon()
	flags := cp2.Flags
	cp2.Flags = slices.Concat(cp2.API.Flags(), []string{"--rotate-every=90d"})
	cp2.StartDaemon()
	awaitWarning(cp1, "cp2 takes no part in sharing")
	awaitWarning(cp2, "does not share its source")
	fx.Contains(t, cp2.Expect(1, "share"), "--share-secret")
	cp2.Daemon.Stop()
	cp2.Flags = flags
	cp2.StartDaemon()
	awaitGeneration(1, first, cp1, cp2)
	s := cp1.Await("the next rotation", func(s status.Status) bool { return s.Schedule != nil && !s.Schedule.Next.IsZero() })
	fx.Equal(t, "Fresh", fresh(s), "True")

	t.Log("a member with another secret is named, and gets nothing")
	flags = cp3.Flags
	cp3.Flags = append(cp3.API.Flags(), "--share-secret", newSecret(t))
	cp3.StartDaemon()
	awaitWarning(cp1, "cp3 gets no source")
	awaitWarning(cp3, "is not that of cp1, cp2")
	fx.Equal(t, "its source", cp3.SourceText(), "")
	fx.Contains(t, metrics(t, cp1), `keyturn_share_ignored_records_total{flaw="unauthentic"}`, "keyturn_share_generation 1")

	t.Log("a new machine needs nothing copied")
	cp3.Daemon.Stop()
	cp3.Flags = flags
	cp3.StartDaemon()
	awaitGeneration(1, first, cp3)
	awaitPublished(cp3, "aescbc/a")
	copied := copyDisk(t, cp2, secret)

	t.Log("a source that is refused, or awaits approval, stays on its machine")
	cp1.Deliver(strings.Replace(first, fx.Secret("a"), fx.Secret("again"), 1))
	cp1.AwaitReason(status.Refused, status.KeyNameReused)
	fx.Contains(t, cp1.Expect(1, "share", "--take=local"), "cannot be shared yet")
	cp1.Deliver(fx.File(fx.Identity, fx.Static("aescbc", "a")))
	cp1.AwaitReason(status.Waiting, status.ApprovalNeeded)
	fx.Equal(t, "generations", len(summary(t, cp1).Generations), 1)

	t.Log("an edit reaches the others, and their files keep their modes")
	fx.Must(t, os.Chmod(cp2.Source, 0o640))
	second := aescbc("a", "b")
	cp1.Deliver(second)
	awaitGeneration(2, second, all...)
	awaitPublished(cp2, "aescbc/a aescbc/b")
	info, err := os.Stat(cp2.Source)
	fx.Must(t, err)
	fx.Equal(t, "mode", info.Mode().Perm(), 0o640)

	t.Log("a stale playbook is a conflict")
	cp2.Deliver(first)
	cp2.AwaitReason(status.Waiting, status.SourceConflict)
	shown := cp2.Expect(0, "share")
	t.Log(shown, cp2.Expect(0, "status"))
	fx.Contains(t, shown, "put back to generation 1", filepath.Join(cp2.StateDir, "sources"))
	fx.Equal(t, "published keys", cp2.PublishedKeys("secrets"), "aescbc/a aescbc/b")
	cp2.Expect(0, "share", "--take=cluster")
	fx.Equal(t, "source", cp2.SourceText(), second)

	t.Log("with etcd down, edits add readers; then one wins, and the other is kept")
	snapshot := filepath.Join(t.TempDir(), "snapshot.db")
	etcd.Snapshot(snapshot)
	cp1.API.Kill()
	cp2.API.Kill()
	etcd.Stop()
	mine := aescbc("a", "b", "c")
	cp2.Deliver(mine)
	awaitPublished(cp2, "aescbc/a aescbc/b aescbc/c")
	cp2.Daemon.Kill()
	theirs := "# theirs\n" + second
	cp3.Deliver(theirs)
	etcd.Start()
	awaitGeneration(3, theirs, cp1, cp3)
	leftover := filepath.Join(filepath.Dir(cp2.Source), ".source.yaml1234567890123456789")
	fx.Must(t, os.WriteFile(leftover, []byte(second), 0o600))
	cp2.StartDaemon()
	_, err = os.Stat(leftover)
	fx.Equal(t, "whether what a crash left beside the source is gone", os.IsNotExist(err), true)
	cp2.AwaitReason(status.Waiting, status.SourceConflict)
	fx.Equal(t, "source", cp2.SourceText(), mine)

	t.Log("readers that are taken out of the published file come back, and none of a source in conflict")
	cp2.Deliver(aescbc("a", "b", "c", "d"))
	cp2.AwaitReason(status.Waiting, status.SourceConflict)
	fx.Must(t, statedir.WriteFile(cp2.Published, []byte(first)))
	awaitPublished(cp2, "aescbc/a aescbc/b aescbc/c")
	cp2.Deliver(mine)
	cp2.Expect(0, "share", "--take=local")
	awaitGeneration(4, mine, all...)

	noKeyInEtcd(t, etcd, mine)
	learnsNothing(t, copied, etcd, fx.Secret("c"))

	t.Log("a restore of etcd takes nothing back")
	etcd.Restore(snapshot)
	cp1.Await("the old chain to be noticed", func(status.Status) bool {
		return strings.Contains(cp1.Daemon.Output()+cp2.Daemon.Output()+cp3.Daemon.Output(), "the record chain in etcd is out of date")
	})
	last := "# last\n" + mine
	cp1.Deliver(last)
	awaitGeneration(5, last, all...)
}
