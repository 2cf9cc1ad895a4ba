package recover

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/keyturn-project/keyturn/internal/command/defaults"
	"github.com/keyturn-project/keyturn/internal/kube/staticpod"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// keyturn returns a command for this machine's daemon.
func (p *Plan) keyturn(args ...string) string {
	if p.opts.StateDir != defaults.UserStateDir() {
		args = append(args, "--state-dir", p.opts.StateDir)
	}
	return "keyturn " + text.ShellLine(args...)
}

// etcdMember is who a restored member is to be. It is empty where that is not known.
type etcdMember struct{ name, peerURLs, cluster string }

// etcdutl returns the command that restores a file. Without the bump, the controllers'
// caches would take the restored objects for older than what they have.
func (p *Plan) etcdutl(file, dataDir string, m etcdMember) string {
	if _, err := exec.LookPath("etcdutl"); err != nil {
		p.warn(`etcdutl is not installed: see "Getting etcdutl" in docs/backups.md`)
	}
	words := []string{"etcdutl", "snapshot", "restore", file, "--data-dir", dataDir, "--bump-revision", "1000000000", "--mark-compacted"}
	if m != (etcdMember{}) {
		words = append(words, "--name", m.name, "--initial-advertise-peer-urls", m.peerURLs, "--initial-cluster", m.cluster)
	}
	return text.ShellLine(words...)
}

// planRestore works out the commands that restore a member's etcd in place.
func (p *Plan) planRestore(ctx context.Context) error {
	snapshot, file := p.opts.Snapshot, p.opts.SnapshotPath
	copyTo := func(path string) error { return snapshot.Copy(path, nil) }
	if !snapshot.IsEtcd() {
		file = p.addFile(p.copyName(), "kine's database and its log, as one file", copyTo)
	} else if !p.isPlain() {
		file = p.addFile(p.copyName(), "the snapshot as etcdutl takes it, to be deleted afterwards", copyTo)
	} else if absolute, err := filepath.Abs(file); err == nil {
		file = absolute
	}
	if p.planOverrideRestore(file) {
		return nil
	}
	if !snapshot.IsEtcd() {
		p.planKineRestore(file, "start it again")
		return nil
	}
	pods, found := findPods(p.opts.Member.Cluster.Manifest)
	if !found {
		p.Next = append(p.Next, Step{
			"Once this has run on every member, stop the API servers and etcd. On each machine of etcd, with its own --name, --initial-advertise-peer-urls " +
				"and --initial-cluster added, run this, and start etcd on the new directory",
			[]string{p.etcdutl(file, "etcd.restored", etcdMember{})},
		})
		return nil
	}
	etcd, err := staticpod.Read(pods.etcd)
	if err != nil {
		return err
	}
	dataDir, err := etcd.File("data-dir")
	if err != nil || dataDir == "" {
		return cmp.Or(err, fmt.Errorf("%s has no --data-dir", pods.etcd))
	}
	var m etcdMember
	m.name, _ = etcd.Flag("name")
	m.peerURLs, _ = etcd.Flag("initial-advertise-peer-urls")
	m.cluster = p.etcdCluster(ctx, dataDir)

	p.mustStop = len(pods.running) == 0
	if !p.mustStop {
		p.Next = append(p.Next, Step{"Once this has run on every member, stop the API server and etcd on each", []string{
			text.ShellLine(slices.Concat([]string{"mv"}, pods.running, []string{pods.aside + "/"})...),
			"while pgrep --exact 'kube-apiserver|etcd' >/dev/null 2>&1; do sleep 1; done",
		}})
	}
	// The data directory may be a mount point, so the restore goes inside it.
	restored := filepath.Join(dataDir, "restored")
	p.Next = append(p.Next, Step{"Once every machine has come this far, restore etcd on each", []string{
		p.etcdutl(file, restored, m),
		text.ShellLine("mv", "--backup=numbered", restored+"/member", dataDir+"/"),
		text.ShellLine("mv", filepath.Join(pods.aside, pods.names[0]), filepath.Join(pods.aside, pods.names[1]), pods.dir+"/"),
	}})
	return nil
}

// isPlain reports whether etcdutl takes the snapshot's file as it is.
func (p *Plan) isPlain() bool {
	info, err := os.Stat(p.opts.SnapshotPath)
	return err == nil && p.opts.Snapshot.Condition().Checksummed && p.opts.Snapshot.IsFile(info)
}

// pods says where the manifests of the API server and of etcd are.
type pods struct {
	// dir is the kubelet's, and aside is where they wait while they are stopped.
	dir, aside string
	names      [2]string
	// running are those in dir.
	running []string
	etcd    string
}

// findPods reports false unless etcd is a static Pod beside the API server's.
func findPods(apiServer string) (p pods, found bool) {
	p.dir = filepath.Dir(apiServer)
	p.aside, p.names = filepath.Dir(p.dir), [2]string{filepath.Base(apiServer), "etcd.yaml"}
	for _, name := range p.names {
		if path := filepath.Join(p.dir, name); exists(path) {
			p.running = append(p.running, path)
		}
	}
	p.etcd = filepath.Join(p.dir, p.names[1])
	if !exists(p.etcd) {
		p.etcd = filepath.Join(p.aside, p.names[1])
	}
	return p, apiServer != "" && exists(p.etcd)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// awaitStopped returns once this machine runs neither etcd nor an API server. One that
// outlived the restore would serve from its cache, perhaps without the new readers.
func awaitStopped(ctx context.Context) error {
	isServer := func(path string) bool {
		name, _ := os.ReadFile(path) // the process may have ended
		return string(name) == "etcd\n" || string(name) == "kube-apiserver\n"
	}
	err := wait.PollUntilContextCancel(ctx, 500*time.Millisecond, true, func(context.Context) (bool, error) {
		processes, err := filepath.Glob("/proc/[0-9]*/comm")
		return !slices.ContainsFunc(processes, isServer), err
	})
	if err != nil {
		return fault.Errorf("the published file reads the backup, but etcd or kube-apiserver still runs here without its manifest: %w", err).
			WithHint("see that the kubelet is running, and run this again")
	}
	return nil
}

// planKineRestore works out the commands that put a copy in the place of kine's database.
// A log that was left beside it would be replayed over the copy.
func (p *Plan) planKineRestore(file, then string) {
	p.Next = append(p.Next, Step{"Stop k3s, k0s or kine. With DB set to the path of its state.db, run this. Then " + then, []string{
		`for f in "${DB:?}" "$DB-wal" "$DB-shm"; do [ ! -e "$f" ] || mv --backup=numbered "$f" "$f.replaced"; done`,
		text.ShellLine("mv", file) + ` "$DB" && chown --reference="$(dirname "$DB")" "$DB"`,
	}})
}
