//go:build machines

package machines

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/txtar"
	"k8s.io/apimachinery/pkg/util/wait"

	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

// patience bounds each command and each wait.
const patience = 12 * time.Minute

var hold = flag.Bool("hold", false, "keep the machines of a failed test up until an interrupt")

// running ends on an interrupt, which fails the tests, so that they take their
// machines down.
var running, _ = signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)

// capabilities leave out those that reach past the namespaces, such as the
// host's clock, modules, raw devices, log and limits.
const capabilities = "AUDIT_WRITE CHOWN DAC_OVERRIDE DAC_READ_SEARCH FOWNER FSETID IPC_LOCK KILL MKNOD NET_ADMIN " +
	"NET_BIND_SERVICE NET_RAW SETFCAP SETGID SETPCAP SETUID SYS_ADMIN SYS_CHROOT SYS_NICE SYS_PTRACE"

// masked are the units that would act on the host's kernel, disks or console.
const masked = "apt-daily.timer apt-daily-upgrade.timer console-getty.service fstrim.timer proc-sys-fs-binfmt_misc.automount " +
	"sys-kernel-config.mount sys-kernel-debug.mount sys-kernel-tracing.mount systemd-binfmt.service " +
	"systemd-modules-load.service systemd-pstore.service systemd-random-seed.service systemd-sysctl.service"

// network is a bridge in a namespace of its own, with no way out.
type network struct {
	t    *testing.T
	name string
}

var networks atomic.Int32

func newNetwork(t *testing.T) *network {
	if os.Geteuid() != 0 {
		t.Fatal("the machines need root")
	}
	fillCache(t)
	n := &network{t, fmt.Sprintf("keyturn-%d-%d", os.Getpid(), networks.Add(1))}
	n.addNamespace(n.name)
	host(t, "ip", "-netns", n.name, "link", "add", "bridge0", "up", "type", "bridge")
	return n
}

func (n *network) addNamespace(name string) {
	host(n.t, "ip", "netns", "add", name)
	n.t.Cleanup(func() { host(n.t, "ip", "netns", "delete", name) })
}

// machine is a container that boots like a machine.
type machine struct {
	t *testing.T
	// id names the container and its network namespace.
	id, name, address string
	bundle            string
	runc              *exec.Cmd
	reader            *reader
}

// machine boots cpN, with Kubernetes' programs and images but no cluster.
func (n *network) machine(number int) *machine {
	t := n.t
	name := fmt.Sprintf("cp%d", number)
	m := &machine{t: t, id: n.name + "-" + name, name: name, address: fmt.Sprintf("10.77.0.%d", number), bundle: t.TempDir()}
	n.addNamespace(m.id)
	host(t, "ip", "-netns", n.name, "link", "add", name, "up", "master", "bridge0", "type", "veth", "peer", "eth0", "netns", m.id)
	// kubeadm wants a default route. Nothing has the gateway's address.
	for _, command := range []string{"link set lo up", "link set eth0 up", "address add " + m.address + "/24 dev eth0", "route add default via 10.77.0.254"} {
		host(t, append([]string{"ip", "-netns", m.id}, strings.Fields(command)...)...)
	}

	host(t, "cp", "--archive", cache+"/root", m.path("/"))
	for _, file := range txtar.Parse(readFile(t, "testdata/files.txtar")).Files {
		m.write(file.Name, string(file.Data))
	}
	m.write("/boot.sh", string(readFile(t, "testdata/boot.sh")))
	_, public := operatorsSSHKey(t)
	m.write("/root/"+recoveryPub, public)
	m.write("/root/recovery.key.pub", public) // the manual's name for it
	m.write("/etc/hostname", name+"\n")
	m.write("/etc/hosts", "127.0.0.1 localhost\n"+m.address+" "+name+"\n")
	for unit := range strings.FieldsSeq(masked) {
		fx.Must(t, os.Symlink(os.DevNull, m.path("/etc/systemd/system/"+unit)))
	}
	fx.Must(t, os.WriteFile(m.bundle+"/config.json", m.specification(), 0o600))

	t.Cleanup(m.discard)
	m.powerOn()
	m.must(`ln -s /cache/` + kubeVersion + `/bin/kube{adm,ctl,let} /cache/etcd{ctl,utl} /usr/local/bin
		ln -s /dist/keyturn_* /root
		for image in /cache/kube-images/*.tar; do ctr --namespace k8s.io images import $image; done
		systemctl enable kubelet`)
	return m
}

// specification returns the container's config.json.
func (m *machine) specification() []byte {
	list, err := json.Marshal(strings.Fields("CAP_" + strings.ReplaceAll(capabilities, " ", " CAP_")))
	fx.Must(m.t, err)
	examples, err := filepath.Abs(project + "/examples")
	fx.Must(m.t, err)
	return fmt.Appendf(nil, `{
		"ociVersion": "1.0.2",
		"hostname": %[1]q,
		"root": {"path": "rootfs"},
		"process": {
			"args": ["/bin/sh", "/boot.sh"],
			"cwd": "/root",
			"user": {"uid": 0, "gid": 0},
			"env": ["container=runc", "HOME=/root", "LANG=C.UTF-8", "PATH=/usr/local/bin:/usr/sbin:/usr/bin", "KUBECONFIG=/etc/kubernetes/admin.conf"],
			"capabilities": {"bounding": %[3]s, "effective": %[3]s, "permitted": %[3]s}
		},
		"mounts": [
			{"destination": "/proc", "type": "proc", "source": "proc"},
			{"destination": "/dev", "type": "tmpfs", "source": "tmpfs", "options": ["mode=755"]},
			{"destination": "/dev/pts", "type": "devpts", "source": "devpts", "options": ["newinstance", "ptmxmode=0666"]},
			{"destination": "/dev/shm", "type": "tmpfs", "source": "tmpfs"},
			{"destination": "/run", "type": "tmpfs", "source": "tmpfs", "options": ["mode=755"]},
			{"destination": "/sys", "type": "sysfs", "source": "sysfs", "options": ["ro"]},
			{"destination": "/sys/fs/cgroup", "type": "cgroup", "source": "cgroup", "options": ["rw"]},
			{"destination": "/cache", "type": "bind", "source": %[4]q, "options": ["bind", "ro"]},
			{"destination": "/dist", "type": "bind", "source": %[5]q, "options": ["bind", "ro"]},
			{"destination": "/examples", "type": "bind", "source": %[6]q, "options": ["bind", "ro"]}
		],
		"linux": {
			"cgroupsPath": %[2]q,
			"namespaces": [
				{"type": "cgroup"}, {"type": "ipc"}, {"type": "mount"}, {"type": "pid"}, {"type": "uts"},
				{"type": "network", "path": "/run/netns/%[2]s"}
			]
		}
	}`, m.name, m.id, list, cache, dist(m.t), examples)
}

func (m *machine) powerOn() {
	m.runc = exec.Command("runc", "run", "--bundle", m.bundle, m.id)
	m.runc.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // an interrupt is for the test
	fx.Must(m.t, m.runc.Start())
	m.eventually("ctr version")
}

// powerOff kills every process at once.
func (m *machine) powerOff() {
	if m.runc == nil {
		return
	}
	// "runc run" deletes the container too, so either may find it gone.
	out, err := exec.Command("runc", "delete", "--force", m.id).CombinedOutput()
	if err != nil {
		m.t.Logf("runc delete: %v: %s", err, out)
	}
	_ = m.runc.Wait() // it was killed
	m.runc = nil
}

func (m *machine) discard() {
	if m.t.Failed() && m.runc != nil {
		out, _ := m.run(`set +e; keyturn status; tail -n 25 /var/log/containers/keyturn* /var/log/containers/kube-apiserver*; journalctl -n 25 -u keyturn`)
		m.t.Logf("%s at the end:\n%s", m.name, out)
		if *hold {
			m.t.Logf("holding: runc exec --tty %s bash", m.id)
			<-running.Done()
		}
	}
	m.powerOff()
}

// path returns where the host has one of the machine's files.
func (m *machine) path(path string) string { return filepath.Join(m.bundle, "rootfs", path) }

func (m *machine) read(path string) string { return string(readFile(m.t, m.path(path))) }

func (m *machine) write(path, content string) {
	fx.Must(m.t, os.MkdirAll(filepath.Dir(m.path(path)), 0o755))
	fx.Must(m.t, os.WriteFile(m.path(path), []byte(content), 0o644))
}

// run runs a script as root, and returns all that it printed.
func (m *machine) run(script string) (string, error) {
	ctx, cancel := context.WithTimeout(running, patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, "runc", "exec", m.id, "bash", "-e", "-o", "pipefail", "-c", script)
	cmd.WaitDelay = time.Second
	out, err := cmd.CombinedOutput()
	return string(out), err
}

// must runs a script, and checks that it succeeds and prints each of wants.
func (m *machine) must(script string, wants ...string) string {
	m.t.Helper()
	start := time.Now()
	out, err := m.run(script)
	if err != nil {
		m.t.Fatalf("%s: %s: %v\n%s", m.name, script, err, out)
	}
	firstLine, _, _ := strings.Cut(script, "\n")
	m.t.Logf("%s (%.0fs): %.110s", m.name, time.Since(start).Seconds(), firstLine)
	fx.Contains(m.t, out, wants...)
	return out
}

// fails is must for a script that has to fail.
func (m *machine) fails(script string, wants ...string) {
	m.t.Helper()
	out, err := m.run(script)
	if err == nil {
		m.t.Fatalf("%s: %s succeeded:\n%s", m.name, script, out)
	}
	fx.Contains(m.t, out, wants...)
}

// eventually runs a script until it succeeds.
func (m *machine) eventually(script string) {
	m.t.Helper()
	var out string
	start := time.Now()
	err := wait.PollUntilContextTimeout(running, 2*time.Second, patience, true, func(context.Context) (bool, error) {
		var err error
		out, err = m.run(script)
		return err == nil, nil
	})
	if err != nil {
		m.t.Fatalf("%s: waiting for %s: %v\n%s", m.name, script, err, out)
	}
	m.t.Logf("%s (%.0fs): until %.110s", m.name, time.Since(start).Seconds(), script)
}
