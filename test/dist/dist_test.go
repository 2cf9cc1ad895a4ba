//go:build dist

// Package dist_test uses what "make dist" built as a user would: away from the
// checkout, with nothing but the artifact. KEYTURN_DIST names another directory.
package dist_test

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"crypto/x509"
	"debug/elf"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/keyturn-project/keyturn/internal/command/install"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

const module = "github.com/keyturn-project/keyturn"

func run(t *testing.T, dir string, env []string, program string, args ...string) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env, cmd.Stderr = dir, append(os.Environ(), env...), &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s %s: %v\n%s%s", program, args, err, out, &stderr)
	}
	return strings.TrimSpace(string(out))
}

// artifact returns the one file with this suffix, and the version in its name.
func artifact(t *testing.T, suffix string) (path, version string) {
	t.Helper()
	dir, err := filepath.Abs(cmp.Or(os.Getenv("KEYTURN_DIST"), "../../dist"))
	fx.Must(t, err)
	paths, _ := filepath.Glob(filepath.Join(dir, "keyturn_*_"+suffix))
	if len(paths) != 1 {
		t.Fatalf("%s has %d files named keyturn_*_%s: run make dist", dir, len(paths), suffix)
	}
	return paths[0], "v" + strings.Split(filepath.Base(paths[0]), "_")[1]
}

// publishes checks that a binary knows its version, and does its main job.
func publishes(t *testing.T, binary, version string) {
	t.Helper()
	dir := testenv.SocketDir(t)
	if got := run(t, dir, nil, binary, "version"); !strings.Contains(got, version) {
		t.Errorf("version = %q, want %s", got, version)
	}
	run(t, dir, nil, binary, "init", "source.yaml")
	cmd := exec.Command(binary, "run", "--config=source.yaml", "--publish=live.yaml", "--state-dir=state", "--listen="+testenv.Addr(t))
	cmd.Dir, cmd.Env = dir, []string{}
	daemon := testenv.StartCommand(t, cmd)
	source, err := os.ReadFile(filepath.Join(dir, "source.yaml"))
	fx.Must(t, err)
	testenv.Eventually(t, func() error {
		if daemon.Exited() {
			t.Fatal("the daemon ended")
		}
		if live, err := os.ReadFile(filepath.Join(dir, "live.yaml")); !bytes.Equal(live, source) {
			return errors.Join(errors.New("the source is not published"), err)
		}
		return nil
	})
	if status := daemon.Stop(); status != 0 {
		t.Errorf("the daemon ended with status %d", status)
	}
}

func TestBinariesAreStatic(t *testing.T) {
	for arch, machine := range map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64} {
		path, _ := artifact(t, "linux_"+arch)
		f, err := elf.Open(path)
		fx.Must(t, err)
		if f.Machine != machine || slices.ContainsFunc(f.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
			t.Errorf("%s is for %v, or needs a dynamic linker", path, f.Machine)
		}
		fx.Must(t, f.Close())
	}
}

func TestChecksumsCoverEverything(t *testing.T) {
	image, _ := artifact(t, "image.tar")
	dir := filepath.Dir(image)
	checked := run(t, dir, nil, "sha256sum", "--check", "--strict", "SHA256SUMS")
	paths, _ := filepath.Glob(filepath.Join(dir, "keyturn_*"))
	for _, path := range paths {
		if !strings.Contains(checked, filepath.Base(path)+": ") {
			t.Errorf("%s has no checksum", path)
		}
	}
}

func TestDeb(t *testing.T) {
	deb, version := artifact(t, runtime.GOARCH+".deb")
	dir := t.TempDir()
	if got := run(t, dir, nil, "dpkg-deb", "--show", "--showformat=${Package} ${Architecture}", deb); got != "keyturn "+runtime.GOARCH {
		t.Errorf("the package is %q", got)
	}
	run(t, dir, nil, "dpkg-deb", "--raw-extract", deb, ".")
	run(t, dir, nil, "md5sum", "--check", "DEBIAN/md5sums")
	publishes(t, dir+install.Binary, version)
}

type descriptor struct {
	Digest      string
	Size        int
	Platform    struct{ Architecture string }
	Annotations map[string]string
}

// document has the fields that the test reads of an index, a manifest and a config.
type document struct {
	Manifests, Layers []descriptor
	Config            struct {
		descriptor
		Entrypoint []string
	}
}

func TestImage(t *testing.T) {
	tarball, version := artifact(t, "image.tar")
	layout, root := t.TempDir(), t.TempDir()
	run(t, layout, nil, "tar", "-xf", tarball)
	blob := func(d descriptor) string {
		path := filepath.Join(layout, "blobs", strings.Replace(d.Digest, ":", "/", 1))
		data, err := os.ReadFile(path)
		if err != nil || len(data) != d.Size || fmt.Sprintf("sha256:%x", sha256.Sum256(data)) != d.Digest {
			t.Fatalf("blob %s does not match its descriptor (%v)", d.Digest, err)
		}
		return path
	}
	decode := func(path string) (doc document) {
		data, err := os.ReadFile(path)
		fx.Must(t, err)
		fx.Must(t, json.Unmarshal(data, &doc))
		return doc
	}
	top := decode(filepath.Join(layout, "index.json")).Manifests[0]
	if got, want := top.Annotations["io.containerd.image.name"], install.ImageName(version); got != want {
		t.Errorf("the image is named %q, but the installer asks for %q", got, want)
	}
	images := decode(blob(top)).Manifests
	i := slices.IndexFunc(images, func(d descriptor) bool { return d.Platform.Architecture == runtime.GOARCH })
	if i < 0 {
		t.Fatalf("no image for %s", runtime.GOARCH)
	}
	manifest := decode(blob(images[i]))
	for _, layer := range manifest.Layers {
		run(t, root, nil, "tar", "-xzf", blob(layer))
	}
	if entrypoint := decode(blob(manifest.Config.descriptor)).Config.Entrypoint; !slices.Equal(entrypoint, []string{install.Binary}) {
		t.Errorf("the entry point is %q", entrypoint)
	}
	roots, err := os.ReadFile(root + "/etc/ssl/certs/ca-certificates.crt")
	fx.Must(t, err)
	fx.Equal(t, "the image has CA certificates", x509.NewCertPool().AppendCertsFromPEM(roots), true)
	publishes(t, root+install.Binary, version)
}

// TestGoInstall installs the last commit from a git URL that leads to a local
// clone. It builds as the release does, which lets it use that build's cache.
func TestGoInstall(t *testing.T) {
	dir := t.TempDir()
	revision := run(t, ".", nil, "git", "rev-parse", "HEAD")
	run(t, dir, nil, "git", "init", "--quiet", "--bare", "origin.git")
	run(t, dir+"/origin.git", nil, "git", "fetch", "--quiet", "--update-shallow",
		run(t, ".", nil, "git", "rev-parse", "--show-toplevel"), "HEAD:refs/heads/main", "refs/tags/*:refs/tags/*")
	run(t, dir+"/origin.git", nil, "git", "symbolic-ref", "HEAD", "refs/heads/main")
	downloaded := "file://" + run(t, ".", nil, "go", "env", "GOMODCACHE") + "/cache/download"
	run(t, dir, []string{
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://" + dir + "/origin.git.insteadOf", "GIT_CONFIG_VALUE_0=https://" + module,
		"GIT_ALLOW_PROTOCOL=file", "GONOPROXY=" + module, "GOSUMDB=off",
		"GOPROXY=" + downloaded + "," + run(t, ".", nil, "go", "env", "GOPROXY"),
		"GOMODCACHE=" + dir + "/mod", "GOBIN=" + dir + "/bin", "GOFLAGS=-modcacherw -trimpath", "CGO_ENABLED=0",
	}, "go", "install", module+"/cmd/keyturn@"+revision)
	version := revision[:12]
	if tags := strings.Fields(run(t, ".", nil, "git", "tag", "--points-at=HEAD", "--sort=-v:refname", "v*")); len(tags) > 0 {
		version = tags[0]
	}
	publishes(t, dir+"/bin/keyturn", version)
}
