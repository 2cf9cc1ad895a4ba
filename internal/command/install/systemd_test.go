package install

import (
	"errors"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/keyturn-project/keyturn/internal/command/defaults"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

// verified installs the unit, has systemd check it, and returns systemd's dump
// of what it understood.
func verified(t *testing.T, o Systemd) (m machine, dump string) {
	t.Helper()
	m = machine{t: t, root: t.TempDir()}
	for _, program := range []string{Binary, "/bin/sh"} {
		m.write(program, "#!/bin/sh\n")
		fx.Must(t, os.Chmod(m.root+program, 0o755))
	}
	m.write("/etc/systemd/system/sysinit.target", "[Unit]\nDescription=What every service needs\n")
	o.Root = m.root
	plan, err := o.Plan(t.Context())
	fx.Must(t, err)
	fx.Must(t, plan.Apply(t.Context()))
	if again, err := o.Plan(t.Context()); err != nil || len(again.Changes) > 0 {
		t.Errorf("a second run would make changes: %v %+v", err, again)
	}
	verify := func(env ...string) string {
		cmd := exec.Command("systemd-analyze", "verify", "--root="+m.root, "--man=no", "keyturn.service")
		cmd.Env = append(env, "TMPDIR="+t.TempDir())
		out, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("systemd-analyze verify, from the systemd package: %v\n%s", err, out)
		}
		return string(out)
	}
	// It only warns of a setting that it does not know.
	if out := verify(); strings.Contains(out, "keyturn") {
		t.Errorf("systemd-analyze verify:\n%s", out)
	}
	return m, verify("SYSTEMD_LOG_LEVEL=debug")
}

func TestUnitPassesVerify(t *testing.T) {
	m, dump := verified(t, Systemd{Args: []string{
		"--kubeconfig=/etc/kubernetes/keyturn/credentials/keyturn.conf", "--etcd-servers=https://127.0.0.1:2379",
		"--etcd-cafile=/etc/etcd/ca.crt", "--etcd-certfile=/etc/etcd/client.crt", "--etcd-keyfile=/etc/etcd/client.key",
	}})
	for _, want := range []string{"Type: notify", "ProtectSystem: strict", "WatchdogSec: 1min", "ExecReload:", "ReadWritePaths: " + defaults.Dir + "/live\n"} {
		if !strings.Contains(dump, want) {
			t.Errorf("systemd's view of the unit lacks %q", want)
		}
	}
	checkExample(t, "systemd/keyturn.service", m.read(UnitPath))
}

func TestOddTextStaysTextInTheUnit(t *testing.T) {
	const dir = `/srv/100%h "a" \b`
	_, dump := verified(t, Systemd{Published: dir + "/live.yaml", StateDir: "/srv/@WRITABLE@", Args: []string{"--member-name", ";", "--hooks=/$HOME/%n"}})
	// The dump quotes words as a shell would. "$$" is undone when the service starts.
	for _, want := range []string{`"--publish=/srv/100%h \"a\" \\b/live.yaml"`, `--member-name ";" "--hooks=/\$\$HOME/%n"`, "ReadWritePaths: " + dir + " /srv/@WRITABLE@\n"} {
		if !strings.Contains(dump, want) {
			t.Errorf("systemd's view of the unit lacks %s:\n%s", want, dump)
		}
	}
}

func TestUnitRefusals(t *testing.T) {
	for _, o := range []Systemd{
		{Args: []string{"--member-name=a\nExecStartPre=/bin/false"}},
		{Source: "/a.yaml", Published: "/x/../a.yaml"},
		{Binary: "keyturn"},
		{Binary: "/$a/keyturn"},
	} {
		o.Root = t.TempDir()
		if _, err := o.Plan(t.Context()); !errors.As(err, new(OptionError)) {
			t.Errorf("%+v: error = %v", o, err)
		}
	}
}
