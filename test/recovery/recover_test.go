package recovery

import (
	"crypto/rand"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/test/rig"
)

func aescbc(names ...string) string { return fx.File(fx.Static("aescbc", names...)) }

// startMember starts a member that has a Secret under its source's write key.
func startMember(t *testing.T, name, source string, opts testenv.APIServerOptions, flags ...string) *rig.Machine {
	m := rig.NewMachine(t, name)
	m.Flags, opts.Hostname = flags, name
	m.WithAPIServer(opts).Seed(source)
	m.API.Start()
	m.StartDaemon()
	fx.Must(t, m.API.PutSecret("default", "db", "hunter2"))
	return m
}

// hurry runs a command that waits for the API servers to load files, and restarts them for it.
func hurry(t *testing.T, cmd *exec.Cmd, machines ...*rig.Machine) {
	t.Helper()
	p := testenv.StartCommand(t, cmd)
	rig.Hurry(nil, machines, func(*rig.Machine) bool { return p.Exited() })
	fx.Equal(t, "exit status of "+cmd.String()+", which said "+p.Output(), p.Wait(), 0)
}

// turn replaces all keys by a new one, which it returns.
func turn(t *testing.T, flag string, machines ...*rig.Machine) string {
	t.Helper()
	hurry(t, exec.Command(testenv.Keyturn(t), "rotate", flag, "--state-dir", machines[0].StateDir), machines...)
	return machines[0].PublishedKeys("secrets")
}

// shell returns a command that runs a script in dir, with keyturn and the tools on its path.
func shell(t *testing.T, dir, script string) *exec.Cmd {
	bin := t.TempDir()
	fx.Must(t, os.Symlink(testenv.Keyturn(t), filepath.Join(bin, "keyturn")))
	cmd := exec.Command("bash", "-e", "-c", script)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "PATH="+bin+":"+testenv.ToolDir(t)+":"+os.Getenv("PATH"))
	return cmd
}

// printedSteps returns each run of commands that "keyturn recover" has printed.
func printedSteps(output string) []string {
	return regexp.MustCompile(`(?m)(^    \S.*\n)+`).FindAllString(output, -1)
}

func servesTheSecret(t *testing.T, machines ...*rig.Machine) {
	t.Helper()
	for _, m := range machines {
		got, err := m.API.GetSecret("default", "db")
		fx.Must(t, err)
		fx.Equal(t, "the Secret on "+m.Name, got, "hunter2")
	}
}

func TestRecoverOnAMember(t *testing.T) {
	t.Parallel()
	m := startMember(t, "cp1", "# ours\n"+aescbc("old"), testenv.APIServerOptions{})
	e := m.API.Etcd
	private, public := m.RecoveryKey()
	awaitSealed(t, m, "aescbc/old")
	seal(t, e.Dial(), public, namesake("old", "forged"))
	seal(t, e.Dial(), public, aescbc("planted"))
	backup := snapshot(t, e)
	wrapped := testenv.WriteFile(t, "it's a backup.gz", fx.Gzip(t, readSnapshot(t, e)))
	current := turn(t, "--revoke", m)
	m.Expect(0, "history", "--destroy", "aescbc/old")
	source := m.SourceText()

	// Before a restore, with the cluster down. The key has been revoked and destroyed.
	m.API.Kill()
	e.Kill()
	fx.Contains(t, m.Expect(1, "recover", "--snapshot", wrapped, "--apply"), "1 object (secrets) under aescbc/old", "Nothing was changed")
	fx.Contains(t, m.Expect(0, "recover", "--snapshot", wrapped, "--allow-unreadable"), "stay unreadable")
	out := m.Expect(0, "recover", "--snapshot", wrapped, "--keys-from", private)
	fx.Equal(t, "commands before the keys are in place", len(printedSteps(out)), 0)
	fx.Equal(t, "whether the source is unchanged", m.SourceText() == source, true)
	steps := printedSteps(m.Expect(0, "recover", "--snapshot", wrapped, "--keys-from", private, "--apply"))
	fx.Equal(t, "published keys", m.PublishedKeys("secrets"), current+" aescbc/old")
	fx.Equal(t, "whether the source's text is kept", strings.HasPrefix(m.SourceText(), source), true)
	finish(t, 0, shell(t, t.TempDir(), steps[0]))
	e.Restore(filepath.Join(m.StateDir, "restore.db"))
	m.API.Start()
	servesTheSecret(t, m)
	hurry(t, shell(t, "", steps[1]), m)

	// After a restore, by the status's hint. The archive has the key again.
	current = turn(t, "--keep=0", m)
	m.API.Kill()
	e.Restore(backup)
	fx.Contains(t, m.AwaitReason(status.Waiting, status.KeyMissing).Hint, `"keyturn recover --apply"`)
	m.Expect(0, "recover", "--apply")
	fx.Equal(t, "published keys", m.PublishedKeys("secrets"), current+" aescbc/old")
	m.API.Start()
	servesTheSecret(t, m)

	fx.Contains(t, m.Expect(2, "recover", "--config", wrapped), "the daemon's source is "+m.Source)
	m.Daemon.Stop()
	fx.Contains(t, m.Expect(3, "recover", "--snapshot", backup, "--apply"), "only the daemon can publish")
}

func TestRecoverUnderAReusedName(t *testing.T) {
	t.Parallel()
	earlier := testenv.WriteFile(t, "earlier.yaml", namesake("key1", "earlier"))
	api := testenv.StartAPIServer(t, testenv.APIServerOptions{EncryptionConfig: earlier, Hostname: "cp1"})
	fx.Must(t, api.PutSecret("default", "db", "hunter2"))
	api.Kill()
	backup, e := snapshot(t, api.Etcd), api.Etcd
	beforeRestore := []string{"recover", "--snapshot", backup, "--keys-from", earlier, "--apply"}

	t.Run("that is retired", func(t *testing.T) {
		t.Parallel()
		m := startMember(t, "cp1", aescbc("key1"), testenv.APIServerOptions{})
		fx.Contains(t, m.Expect(1, beforeRestore...), "another secret for aescbc/key1", "keyturn rotate --keep=0")
		current := turn(t, "--keep=0", m)
		m.API.Kill()
		m.API.Etcd.Kill()
		m.Expect(0, beforeRestore...)
		fx.Equal(t, "published keys", m.PublishedKeys("secrets"), current+" aescbc/key1")
		m.API.Etcd.Restore(backup)
		m.API.Start()
		servesTheSecret(t, m)
	})

	t.Run("that writes", func(t *testing.T) {
		t.Parallel()
		m := rig.NewMachine(t, "cp1").WithAPIServer(testenv.APIServerOptions{Etcd: e, Hostname: "cp1"})
		m.Seed(aescbc("key1"))
		m.API.Launch() // it is not ready while it cannot list the Secrets
		m.StartDaemon()
		p := testenv.Start(t, testenv.Keyturn(t), "recover", "--keys-from", earlier, "--apply", "--state-dir", m.StateDir)
		loaded := m.PublishedText()
		testenv.Eventually(t, func() error {
			if s, _ := m.Status(); m.PublishedText() != loaded && s.LiveEvidence == "" {
				loaded = m.PublishedText()
				m.API.Kill()
				m.API.Launch()
			}
			if !p.Exited() {
				return os.ErrDeadlineExceeded
			}
			return nil
		})
		fx.Equal(t, "exit status, after "+p.Output(), p.Wait(), 0)
		fx.Equal(t, "the keys "+m.PublishedKeys("secrets"), regexp.MustCompile(`^aescbc/key2-\w+ aescbc/key1$`).MatchString(m.PublishedKeys("secrets")), true)
		m.API.Restart()
		servesTheSecret(t, m)
	})
}

func TestRecoverWithSharing(t *testing.T) {
	t.Parallel()
	e := testenv.StartEtcd(t, testenv.EtcdOptions{})
	sharing := "--share-secret=" + testenv.WriteFile(t, "sa.key", rand.Text()+rand.Text())
	first := startMember(t, "cp1", aescbc("old"), testenv.APIServerOptions{Etcd: e}, sharing)
	second := startMember(t, "cp2", aescbc("old"), testenv.APIServerOptions{Etcd: e}, sharing)
	both := []*rig.Machine{first, second}
	private, _ := first.RecoveryKey()
	awaitSealed(t, first, "aescbc/old")
	backup := snapshot(t, e)
	current := turn(t, "--keep=0", both...)
	source := first.SourceText()
	settled := func() {
		rig.Hurry(nil, both, func(m *rig.Machine) bool {
			s, _ := m.Status()
			return s.Phase == status.InSync && s.SourceHash == first.SourceHash() && s.SourceHash == second.SourceHash()
		})
	}

	// The second time, the source that recover writes has been a generation before.
	for round := range 2 {
		settled()
		first.API.Kill()
		second.API.Kill()
		e.Kill()
		first.Expect(0, "recover", "--snapshot", backup, "--apply")
		second.Expect(0, "recover", "--snapshot", backup, "--keys-from", private, "--apply")
		fx.Equal(t, "the second's source", second.SourceHash(), first.SourceHash())
		e.Restore(backup)
		for _, m := range both {
			fx.Equal(t, "published keys", m.PublishedKeys("secrets"), current+" aescbc/old")
			m.API.Start()
		}
		servesTheSecret(t, both...)
		settled()
		if round == 0 {
			first.Expect(0, "rewrite")
			first.Deliver(source)
			first.AwaitReason(status.Waiting, status.SourceConflict)
			first.Expect(0, "share", "--take=local")
		}
	}
}

func TestRecoverTellsAnOverridingEtcdFromTheMainOne(t *testing.T) {
	t.Parallel()
	other := testenv.StartEtcd(t, testenv.EtcdOptions{})
	override := "--etcd-servers-overrides=/secrets#" + other.Endpoints[0] + ",/namespaces#" + other.Endpoints[0]
	// The API server ignores this one, which is what makes APIServices the mark of the main etcd.
	ignored := ",apiregistration.k8s.io/apiservices#" + other.Endpoints[0]
	m := startMember(t, "cp1", aescbc("old"), testenv.APIServerOptions{Flags: []string{override + ignored}}, override)
	private, public := m.RecoveryKey()
	awaitSealed(t, m, "aescbc/old")
	mainBackup, otherBackup := snapshot(t, m.API.Etcd), snapshot(t, other)
	const mark = "--etcd-servers-overrides"

	fx.Contains(t, m.Expect(0, "recover", "--snapshot", otherBackup, "--apply"), mark, "namespaces, secrets", "Do not restore it into the main etcd")
	fx.Equal(t, "whether the main etcd is taken for another", strings.Contains(m.Expect(0, "recover", "--snapshot", mainBackup, "--apply"), mark), false)

	// A rebuild takes both snapshots, and the second must not replace the first one's copy.
	blank := heir(t, m.API.Etcd)
	fx.Contains(t, rebuild(blank, 0, "--snapshot", otherBackup, "--keys-from", private, "--recovery-key", public), mark)
	rebuild(blank, 0, "--snapshot", mainBackup, "--keys-from", private, "--recovery-key", public)
	copies, err := filepath.Glob(filepath.Join(blank.StateDir, "restore*.db"))
	fx.Must(t, err)
	fx.Equal(t, "copies", len(copies), 2)
	fx.Contains(t, blank.SourceText(), "name: old")
}
