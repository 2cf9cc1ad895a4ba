//go:build machines

package machines

import (
	"archive/tar"
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/test/rig"
)

const (
	kubeVersion = "1.34.3"
	// released is the commit of the last release, which users upgrade from.
	released = rig.ReleasedCommit
	// firstRelease is that of the oldest release. A machine can still be upgraded from it.
	firstRelease = "66ceff2"
	project      = "../.."
)

// debootstrap follows no virtual package, so python3-cffi-backend is named for Ansible's sake.
const packages = "ansible-core,conntrack,containerd,containernetworking-plugins,curl,dbus,ethtool,iproute2,iptables,jq," +
	"mount,procps,python3-cffi-backend,runc,socat,systemd,systemd-sysv"

// cache is at /cache on every machine, read-only.
var cache = filepath.Join(os.TempDir(), "keyturn-machines")

// host runs a program on the host.
func host(t *testing.T, argv ...string) {
	t.Helper()
	if out, err := exec.Command(argv[0], argv[1:]...).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", strings.Join(argv, " "), err, out)
	}
}

// cached makes an entry of the cache if it is absent. One that was interrupted
// never gets the name.
func cached(t *testing.T, name string, build func(path string)) string {
	t.Helper()
	path := filepath.Join(cache, name)
	if _, err := os.Stat(path); err == nil {
		return path
	}
	t.Logf("making %s", path)
	fx.Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	scratch, err := os.MkdirTemp(cache, "unfinished")
	fx.Must(t, err)
	build(scratch + "/entry")
	fx.Must(t, os.Rename(scratch+"/entry", path))
	fx.Must(t, os.RemoveAll(scratch))
	return path
}

var filling sync.Mutex

// fillCache makes Debian, Kubernetes with its images, and the released keyturn.
func fillCache(t *testing.T) {
	filling.Lock()
	defer filling.Unlock()
	cached(t, "root", func(path string) {
		host(t, "debootstrap", "--variant=minbase", "--include="+packages, "bookworm", path)
	})
	kube := cached(t, kubeVersion, func(path string) {
		host(t, "micromamba", "create", "--yes", "--prefix", path, "--override-channels", "--channel", "conda-forge",
			"kubernetes-client="+kubeVersion, "kubernetes-node="+kubeVersion, "kubernetes-server="+kubeVersion)
	})
	checkOut := func(commit string) string {
		clone := t.TempDir()
		host(t, "git", "clone", "--quiet", project, clone)
		host(t, "git", "-C", clone, "checkout", "--quiet", commit)
		return clone
	}
	cached(t, "dist-"+released, func(path string) {
		host(t, "env", "KEYTURN_DIST="+path, "KEYTURN_ARCHES=amd64", checkOut(released)+"/test/tools/dist.sh")
	})
	cached(t, "dist-"+firstRelease, func(path string) {
		host(t, "go", "run", "-C", checkOut(firstRelease), "./internal/dist", "-arch", "amd64", "-out", path)
	})
	for _, tool := range []string{"etcdctl", "etcdutl"} {
		cached(t, tool, func(path string) { host(t, "cp", "--dereference", testenv.Tool(t, tool), path) })
	}
	pause := cached(t, "pause", func(path string) { host(t, "gcc", "-static", "-o", path, "testdata/pause.c") })
	programs := map[string][]string{"pause:3.10": {pause}, "etcd:3.6.5-0": {testenv.Tool(t, "etcd"), testenv.Tool(t, "etcdctl")}}
	for _, name := range []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler"} {
		programs[name+":v"+kubeVersion] = []string{filepath.Join(kube, "bin", name)}
	}
	for name, contents := range programs {
		cached(t, "kube-images/"+strings.ReplaceAll(name, ":", "-")+".tar", func(path string) {
			fx.Must(t, os.WriteFile(path, image(t, "localhost/kube/"+name, contents...), 0o644))
		})
	}
}

// image returns what "docker save" would, for an image of some programs and the
// host's C library. The first is its entry point.
func image(t *testing.T, name string, programs ...string) []byte {
	const bin = "/usr/local/bin/"
	entrypoint := bin + filepath.Base(programs[0])
	files := map[string][]byte{}
	for _, program := range programs {
		files[bin+filepath.Base(program)] = readFile(t, program)
	}
	for _, library := range []string{"/lib64/ld-linux-x86-64.so.2", "/lib/x86_64-linux-gnu/libc.so.6", "/lib/x86_64-linux-gnu/libresolv.so.2"} {
		files[library] = readFile(t, library)
	}
	layer := archive(t, files)
	return archive(t, map[string][]byte{
		"layer.tar":     layer,
		"manifest.json": fmt.Appendf(nil, `[{"RepoTags": [%q], "Config": "config.json", "Layers": ["layer.tar"]}]`, name),
		"config.json": fmt.Appendf(nil, `{"os": "linux", "architecture": "amd64",
			"config": {"Entrypoint": [%q], "Env": ["PATH=/usr/local/bin"]},
			"rootfs": {"type": "layers", "diff_ids": ["sha256:%x"]}}`, entrypoint, sha256.Sum256(layer)),
	})
}

func archive(t *testing.T, files map[string][]byte) []byte {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		fx.Must(t, w.WriteHeader(&tar.Header{Name: strings.TrimPrefix(name, "/"), Mode: 0o755, Size: int64(len(files[name]))}))
		_, err := w.Write(files[name])
		fx.Must(t, err)
	}
	fx.Must(t, w.Close())
	return out.Bytes()
}

// dist returns the directory of the build under test.
func dist(t *testing.T) string {
	dir, err := filepath.Abs(cmp.Or(os.Getenv("KEYTURN_DIST"), project+"/dist"))
	fx.Must(t, err)
	if _, err := os.Stat(dir + "/SHA256SUMS"); err != nil {
		t.Fatalf("there is no build to test: run make dist (%v)", err)
	}
	return dir
}

func readFile(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	fx.Must(t, err)
	return data
}
