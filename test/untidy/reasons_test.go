package untidy

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/test/rig"
)

// wayOut reaches a reason, and follows its hint.
type wayOut struct {
	reason status.Reason
	// hint is the part of the hint that follow acts on. A reason that needs nobody has none.
	hint string
	// reach is given a machine that is in sync on the key "a", or in the table
	// "own" none. It returns what an operator then does with the hint.
	reach func(t *testing.T, s *scene) (follow func(hint string))
}

// scene is the machine that shows the reason, and any others that have to converge.
type scene struct {
	*rig.Machine
	peers []*rig.Machine
}

func (w wayOut) run(t *testing.T, s *scene) {
	follow := w.reach(t, s)
	shown := s.Await(string(w.reason), because(w.reason))
	t.Logf("%s: %s\n  hint: %s", shown.Phase, shown.Message, shown.Hint)
	if w.hint == "" && shown.Phase != status.Converging {
		t.Fatal("the reason needs a person, so its hint has to be followed")
	}
	fx.Contains(t, shown.Hint, w.hint)
	follow(shown.Hint)
	if s.API == nil {
		s.AwaitInSync()
	} else {
		hurry(inSync, append(s.peers, s.Machine)...)
	}
}

func TestEveryReasonHasAWayOut(t *testing.T) {
	_, table, _ := strings.Cut(read(t, "../../docs/reference.md"), "| Reason |")
	table, _, _ = strings.Cut(table, "\n\n")
	// Only a bug in the planner gives UnsafeStep, as that package's tests show.
	covered := []status.Reason{status.UnsafeStep}
	for _, w := range slices.Concat(standalone, shared, own) {
		covered = append(covered, w.reason)
	}
	rows := regexp.MustCompile("(?m)^\\| `(\\w+)` ").FindAllStringSubmatch(table, -1)
	for _, row := range rows {
		if !slices.Contains(covered, status.Reason(row[1])) {
			t.Errorf("no test follows the hint of %s", row[1])
		}
	}
	if len(rows) < 20 {
		t.Errorf("found only %d reasons in the manual", len(rows))
	}
}

func TestWaysOutWithNoCluster(t *testing.T) {
	t.Parallel()
	for _, w := range standalone {
		t.Run(string(w.reason), func(t *testing.T) {
			s := &scene{Machine: rig.NewMachine(t, "cp1")}
			s.Seed(aescbc("a"))
			s.StartDaemon()
			s.AwaitInSync()
			w.run(t, s)
		})
	}
}

func approve(t *testing.T, m *rig.Machine) {
	t.Helper()
	m.Expect(0, quoted(t, m.AwaitReason(status.Waiting, status.ApprovalNeeded).Hint, "approve")...)
}

// withHook gives the daemon a preSwap hook, whose $0 is a file that does not exist yet.
func withHook(t *testing.T, s *scene, script string) (create func(string)) {
	path := filepath.Join(t.TempDir(), "go-ahead")
	hooks := fmt.Sprintf("version: 1\npreSwap:\n- {name: vérifier, timeout: 3m, exec: {command: [sh, -c, %q, %q]}}\n", script, path)
	restartDaemon(s.Machine, "--hooks", testenv.WriteFile(t, "hooks.yaml", hooks))
	s.Deliver(aescbc("a", "b"))
	return func(string) { fx.Must(t, os.WriteFile(path, nil, 0o600)) }
}

var standalone = []wayOut{
	{status.SourceInvalid, "copy the published file", func(t *testing.T, s *scene) func(string) {
		fx.Must(t, os.Remove(s.Source))
		return func(string) { s.Deliver(s.PublishedText()) }
	}},
	{status.KeyNameReused, "give the new secret a new name", func(t *testing.T, s *scene) func(string) {
		source := regenerated(aescbc("a"), "a")
		s.Deliver(source)
		return func(string) {
			s.Deliver(strings.Replace(source, `"a"`, `"b"`, 1))
			approve(t, s.Machine)
		}
	}},
	{status.ApprovalNeeded, "keyturn approve", func(t *testing.T, s *scene) func(string) {
		s.Deliver(fx.File(fx.Identity, fx.Static("aescbc", "a")))
		return func(hint string) { s.Expect(0, quoted(t, hint, "approve")...) }
	}},
	{status.NoSafeStep, "first use a source that gives both one new static key and no KMS", func(t *testing.T, s *scene) func(string) {
		vault := fx.KMS("v2", "vault", fx.Plugin(t), time.Minute)
		arrive := func(source string) {
			s.Deliver(source)
			approve(t, s.Machine)
			s.AwaitInSync()
		}
		arrive(everything(vault))
		split := aescbc("b") + fx.Block("*.*", vault)
		s.Deliver(split)
		return func(string) {
			arrive(everything(fx.Static("aescbc", "bridge")))
			s.Deliver(split)
			approve(t, s.Machine) // the KMS was replaced on the way round
			s.Await("the retirement", func(s status.Status) bool { return strings.Contains(s.Hint, "--allow=drop-key") })
			arrive(split)
		}
	}},
	{status.KMSUnhealthy, "mend the plugin", func(t *testing.T, s *scene) func(string) {
		plugin := fx.Plugin(t)
		plugin.DenyDecrypt(true)
		s.Deliver(fx.File(fx.Static("aescbc", "a"), fx.KMS("v2", "vault", plugin, 3*time.Second)))
		return func(string) { plugin.DenyDecrypt(false) }
	}},
	{status.HookFailed, "tried again", func(t *testing.T, s *scene) func(string) {
		create := withHook(t, s, `test -e "$0"`)
		return func(hint string) {
			create(hint)
			s.Daemon.Signal(syscall.SIGHUP) // only to save the wait
		}
	}},
	{status.Publishing, "", func(t *testing.T, s *scene) func(string) {
		return withHook(t, s, `until test -e "$0"; do sleep 0.1; done`)
	}},
	{status.PublishFailed, "name the config file inside it", func(t *testing.T, s *scene) func(string) {
		// In one move, or the daemon would put the file back.
		dir := t.TempDir()
		fx.Must(t, unix.Renameat2(unix.AT_FDCWD, dir, unix.AT_FDCWD, s.Published, unix.RENAME_EXCHANGE))
		s.Deliver(aescbc("a", "b"))
		return func(string) {
			s.Published = filepath.Join(s.Published, "live.yaml")
			restartDaemon(s.Machine)
		}
	}},
}

// blaming is a testenv.T whose processes last for the whole test, and whose
// failures are those of the subtest that is running.
type blaming struct {
	*testing.T
	subtest *testing.T
}

func (b *blaming) Fatalf(format string, args ...any) {
	b.subtest.Helper()
	b.subtest.Fatalf(format, args...)
}

func TestWaysOutOnOneServer(t *testing.T) {
	t.Parallel()
	whole := &blaming{t, t}
	defer func() { whole.subtest = t }()
	s := &scene{Machine: adopting(whole, "cp1", testenv.APIServerOptions{}, aescbc("a"))}
	s.AwaitInSync()
	for _, w := range shared {
		if !t.Run(string(w.reason), func(t *testing.T) { whole.subtest = t; w.run(t, s) }) {
			return
		}
	}
}

const ledgerKey = "/keyturn/ledger/registry"

// Each row of shared starts from the keys that the one before it leaves.
var shared = []wayOut{
	{status.LedgerUnreadable, "delete its key with etcdctl", func(_ *testing.T, s *scene) func(string) {
		s.API.Etcd.Put(ledgerKey, []byte("{"))
		return func(string) { s.API.Etcd.DeletePrefix(ledgerKey) }
	}},
	{status.APIServerDown, "start it", func(_ *testing.T, s *scene) func(string) {
		s.API.Kill()
		s.Deliver(aescbc("a", "b", "c", "d"))
		return func(string) { s.API.Start() }
	}},
	{status.EtcdUnavailable, "until it is back", func(_ *testing.T, s *scene) func(string) {
		s.API.Etcd.Kill()
		s.Deliver(aescbc("b", "a", "c", "d"))
		return func(string) { s.API.Etcd.Start() }
	}},
	{status.KeyInUse, "keyturn rewrite", func(t *testing.T, s *scene) func(string) {
		s.API.Etcd.LoadSecrets(testenv.Secrets{EncryptionConfig: file(t, aescbc("a")), Count: 3})
		s.Deliver(aescbc("b", "c", "d"))
		return func(hint string) { s.Expect(0, quoted(t, hint, "rewrite")...) }
	}},
	{status.UnknownPath, "etcdctl del", func(t *testing.T, s *scene) func(string) {
		s.API.Etcd.Put("/registry/novelties/x", sealed("c"))
		s.Deliver(aescbc("b", "d"))
		return func(hint string) { deleteHinted(t, s.API.Etcd, hint) }
	}},
	{status.RewriteFailed, "keyturn rewrite", func(t *testing.T, s *scene) func(string) {
		s.API.Etcd.LoadSecrets(testenv.Secrets{EncryptionConfig: file(t, aescbc("d")), Namespace: "gone", Count: 1})
		// Kubernetes 1.37 takes an update in a missing namespace, unless a webhook has to be matched against that namespace.
		const webhooks = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"
		s.API.MustDo(http.MethodPost, webhooks, `{metadata: {name: none}, webhooks: [{name: none.example.com, sideEffects: None, admissionReviewVersions: [v1],
  clientConfig: {url: "https://`+testenv.Addr(t)+`"}, namespaceSelector: {matchLabels: {has: none}},
  rules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [secrets]}]}]}`)
		t.Cleanup(func() { s.API.MustDo(http.MethodDelete, webhooks+"/none", "") })
		s.Deliver(aescbc("b"))
		restartDaemon(s.Machine, "--auto-rewrite")
		return func(hint string) {
			fx.Contains(t, s.Expect(1, quoted(t, hint, "rewrite")...), "secrets/gone/", "create the namespace again")
			s.API.MustDo(http.MethodPost, "/api/v1/namespaces", "metadata: {name: gone}")
		}
	}},
	{status.Leftovers, "etcdctl del", func(t *testing.T, s *scene) func(string) {
		s.Deliver(aescbc("b") + fx.Block("*.policy", fx.Identity, fx.Static("aescbc", "b")))
		s.Await("the reader", func(now status.Status) bool { return now.PublishedHash == now.SourceHash })
		s.API.Etcd.Put("/registry/podsecuritypolicy/restricted", sealed("b"))
		s.Deliver(aescbc("b"))
		return func(hint string) { deleteHinted(t, s.API.Etcd, hint) }
	}},
}
