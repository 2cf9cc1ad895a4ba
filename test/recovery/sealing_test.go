package recovery

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"filippo.io/age"
	clientv3 "go.etcd.io/etcd/client/v3"

	sealing "github.com/keyturn-project/keyturn/internal/recovery"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/test/rig"
)

const sealedRecords = "/keyturn/records/registry#sealed/"

// sealedIn returns the keys that the machines' recovery key opens in an etcd, and the records' names there.
func sealedIn(t *testing.T, m *rig.Machine) (keys string, records []string) {
	private, _ := m.RecoveryKey()
	data, err := os.ReadFile(private)
	fx.Must(t, err)
	identities, err := age.ParseIdentities(bytes.NewReader(data))
	fx.Must(t, err)
	resp, err := m.API.Etcd.Client.Get(t.Context(), sealedRecords, clientv3.WithPrefix())
	fx.Must(t, err)
	var opened sealing.Opened
	for _, kv := range resp.Kvs {
		opened.Add(kv.Value, identities)
		records = append(records, string(kv.Key))
	}
	var names []string
	for _, key := range opened.Keys {
		names = append(names, key.Key.String())
	}
	return strings.Join(slices.Sorted(slices.Values(names)), " "), records
}

func awaitSealed(t *testing.T, m *rig.Machine, keys ...string) {
	t.Helper()
	slices.Sort(keys)
	testenv.Eventually(t, func() error {
		if got, _ := sealedIn(t, m); got != strings.Join(keys, " ") {
			return fmt.Errorf("the recovery key opens %q, want %q", got, keys)
		}
		return nil
	})
}

func TestAClusterGetsARecoveryKey(t *testing.T) {
	t.Parallel()
	m := rig.NewMachine(t, "cp1").WithAPIServer(testenv.APIServerOptions{})
	m.Flags, m.NoRecoveryKey = append(m.Flags, "--rotate-every=90d"), true
	first := fx.File(fx.Static("aescbc", "first"))
	m.Seed(first)
	m.API.Start()
	m.StartDaemon()
	rotate := func(flags ...string) (newKey string) {
		command := testenv.Start(t, testenv.Keyturn(t), append([]string{"rotate", "--keep=0", "--state-dir", m.StateDir}, flags...)...)
		rig.Hurry(nil, []*rig.Machine{m}, func(*rig.Machine) bool { return command.Exited() })
		fx.Equal(t, "exit status of rotate, which said "+command.Output(), command.Wait(), 0)
		return m.PublishedKeys("secrets")
	}

	// With none, keyturn makes a key only when it is told to, and then says what that risks.
	fx.Equal(t, "reason", m.AwaitCondition(status.Recoverable, status.True).Reason, "KeptByOperator")
	m.Await("the schedule's reason", func(s status.Status) bool { return strings.Contains(s.Schedule.HeldBy, "no recovery key") })
	fx.Contains(t, m.Expect(1, "rotate"), "no key was made", "keyturn recovery-key", "--recovery-key=none")
	fx.Equal(t, "source", m.SourceText(), first)
	second := rotate("--recovery-key=none")
	fx.Contains(t, m.AwaitCondition(status.Recoverable, status.False).Message, "keyturn made "+second)
	m.Expect(1, "status", "--check")
	fx.Contains(t, m.Expect(1, "report"), "fail     Recoverable")

	// A retired key's only copy is damaged while the daemon is down.
	m.Daemon.Stop()
	archive := statedir.OpenArchive(m.StateDir)
	oldest, err := archive.List()
	fx.Must(t, err)
	path := archive.Path(oldest[0].Hash)
	fx.Must(t, os.WriteFile(path, []byte(first[:len(first)/2]), 0o600))
	m.StartDaemon()
	m.Await("the damage", func(s status.Status) bool { return strings.Contains(fmt.Sprint(s.Warnings), filepath.Base(path)[:12]) })
	fx.Must(t, os.WriteFile(path, []byte(first), 0o600))

	// Given one, it seals its whole past, and mends a record at once.
	m.Daemon.Stop()
	m.NoRecoveryKey = false
	m.StartDaemon()
	fx.Contains(t, m.AwaitCondition(status.Recoverable, status.True).Message, "SHA256:")
	awaitSealed(t, m, "aescbc/first", second)
	_, records := sealedIn(t, m)
	m.API.Etcd.Put(records[0], bytes.Replace(m.API.Etcd.Get(records[0]), []byte(`"sealed":"YWdl`), []byte(`"sealed":"AAAA`), 1))
	m.API.Etcd.DeletePrefix(records[1])
	awaitSealed(t, m, "aescbc/first", second)
	s := m.AwaitInSync()
	fx.Contains(t, m.Expect(0, "report"), "pass     Recoverable", s.RecoveryKeys[0])
	fx.Contains(t, m.Expect(0, "status"), s.RecoveryKeys[0])

	fx.Contains(t, m.Expect(0, "history", "--destroy", "aescbc/first"), "Deleted 1 sealed record")
	m.Expect(0, "wait", "--for=live")
	awaitSealed(t, m, second)
}

func TestRetiredKeysThatOnlyOneMemberHolds(t *testing.T) {
	t.Parallel()
	store := testenv.StartEtcd(t, testenv.EtcdOptions{})
	var machines []*rig.Machine
	for _, name := range []string{"old", "new"} {
		m := rig.NewMachine(t, name).WithAPIServer(testenv.APIServerOptions{Etcd: store, Hostname: name})
		m.NoRecoveryKey = true
		m.Seed(fx.File(fx.Static("aescbc", "current")))
		machines = append(machines, m)
	}
	veteran, newcomer := machines[0], machines[1]
	fx.Must(t, os.MkdirAll(veteran.StateDir, 0o700))
	fx.Must(t, statedir.OpenArchive(veteran.StateDir).Put([]byte(fx.File(fx.Static("aescbc", "retired")))))
	veteran.StartDaemon()
	newcomer.StartDaemon()
	for _, m := range machines {
		m.Await("the warning", func(s status.Status) bool {
			return strings.Contains(fmt.Sprint(s.Warnings), "aescbc/retired, which older backups need, are only on old")
		})
	}
	records, err := ledger.NewStore(store.Dial())
	fx.Must(t, err)
	isStored := func(name string) bool {
		stored, err := records.Get(t.Context(), name)
		fx.Must(t, err)
		return stored.Revision != 0
	}
	veteran.Await("its conditions to be told", func(status.Status) bool { return isStored("health/old") })
	veteran.Daemon.Stop()
	fx.Contains(t, newcomer.Expect(0, "member", "remove", "old", "--force"), "old had the last copy of the retired keys aescbc/retired")
	fx.Equal(t, "whether its conditions stay in etcd", isStored("health/old"), false)
	fx.Equal(t, "whether its list of keys does", isStored("held/old"), false)
}
