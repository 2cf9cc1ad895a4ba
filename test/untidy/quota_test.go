package untidy

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/kube/apiserver"
	"github.com/keyturn-project/keyturn/internal/rotation/rewrite"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/etcd"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/test/rig"
)

func TestRewriteNearTheQuota(t *testing.T) {
	t.Parallel()
	const quota = 80 << 20
	store := testenv.StartEtcd(t, testenv.EtcdOptions{Quota: quota})
	live, old := file(t, aescbc("new", "old")), file(t, aescbc("old"))
	server := testenv.StartAPIServer(t, testenv.APIServerOptions{Etcd: store, EncryptionConfig: live})
	api, err := apiserver.New(apiserver.Config{Kubeconfig: server.Kubeconfig})
	fx.Must(t, err)
	defer api.Close()
	opts := rewrite.Options{Etcd: store.Dial(), API: api, RoomWait: testenv.Patience}
	opts.Config, err = config.Open(live)
	fx.Must(t, err)
	member := func() etcd.Member { return opts.Etcd.Members(t.Context(), opts.Etcd.Main())[0] }
	fill := func(count, size int) {
		store.DeletePrefix("/registry/secrets/default/secret-")
		store.Reclaim()
		store.LoadSecrets(testenv.Secrets{EncryptionConfig: old, Count: count, Size: size})
	}
	traffic := rig.StartTraffic(t, server)
	// Clearing out a file that is nearly full can itself reach the quota, which is no rewrite's doing.
	load := func(count, size int) { traffic.Paused(func() { fill(count, size) }) }

	t.Run("twice the free space", func(t *testing.T) {
		const count, size = 570, 100_000
		load(count, size)
		const free = quota - count*size
		fx.Equal(t, "times that the rewrite fills the free space", count*size/free, 2)
		// The test compacts in the API server's place, and only once it has been told of a pause.
		// Compacting grows the file too, so once that is in the margin it defragments, as the hint says.
		patient, pauses, defragmentations := opts, 0, 0
		patient.Notice = func(message string) {
			if !strings.Contains(message, "quota") {
				return
			}
			pauses++
			fx.Must(t, member().Alarm())
			if member().File < quota*9/10 {
				store.Compact()
				return
			}
			defragmentations++
			traffic.Paused(store.Reclaim)
		}
		result, err := rewrite.Run(t.Context(), patient)
		fx.Must(t, err)
		if !result.Complete || result.Rewritten != count || pauses-defragmentations < 1 || pauses < 2 {
			t.Fatalf("got %+v after %d pauses", result, pauses)
		}
		fx.Must(t, member().Alarm())
		t.Logf("%d pauses, %d defragmentations; %s", pauses, defragmentations, member().Space)
	})

	t.Run("with no compaction it says what to run", func(t *testing.T) {
		load(200, 250_000)
		impatient := opts
		impatient.RoomWait = time.Millisecond
		for range 2 {
			result, err := rewrite.Run(t.Context(), impatient)
			if err == nil || result.Settled || result.Rewritten == 0 {
				t.Fatalf("got %+v, %v", result, err)
			}
			fx.Contains(t, err.Error(), "quota of 80.0 MiB", "etcdctl compact", "etcdctl defrag")
			fx.Must(t, member().Alarm())
			traffic.Paused(store.Reclaim)
		}
	})
	t.Run("the daemon shows its pause", func(t *testing.T) {
		load(230, 250_000)
		m := rig.NewMachine(t, "cp1")
		m.Flags = append(server.Flags(), "--auto-rewrite")
		m.Seed(read(t, live))
		m.StartDaemon()
		m.Await("the pause", func(s status.Status) bool {
			return s.Reason == status.Rewriting && strings.Contains(s.Message, "pausing short of the quota")
		})
		fx.Must(t, member().Alarm())
		m.Daemon.Stop()
		store.DeletePrefix("/keyturn/")
	})
	traffic.Finish()

	t.Run("an alarm is named, and its hint clears it", func(t *testing.T) {
		command := append([]string{"rewrite", "--config", live}, server.Flags()...)
		fill(2, 10)
		store.Fill()
		_, stderr, exit := testenv.Run(t, command...)
		fx.Equal(t, "exit status", exit, 1)
		fx.Contains(t, stderr, "NOSPACE", "etcdctl compact", "etcdctl defrag", "etcdctl alarm disarm")
		store.Reclaim()
		stdout, stderr, _ := testenv.Run(t, command...)
		fx.Contains(t, stdout+stderr, "Nothing is stale")
	})
}

// kubeadm gives the API server its own machine's member alone.
func TestEveryMemberIsWatched(t *testing.T) {
	t.Parallel()
	store := testenv.StartEtcd(t, testenv.EtcdOptions{Members: 3})
	client, err := etcd.Dial(etcd.Config{Servers: store.Endpoints[:1]})
	fx.Must(t, err)
	defer func() { _ = client.Close() }()
	testenv.Eventually(t, func() error {
		if members := client.Members(t.Context(), client.Main()); len(members) != 3 || members[2].Quota != 2<<30 || members[2].Assumed {
			return fmt.Errorf("got %+v", members)
		}
		return nil
	})
}
