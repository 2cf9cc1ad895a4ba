// Command dist builds keyturn's release artifacts: static binaries, Debian
// packages, an OCI image tarball and their checksums. It needs only Go and
// git, and one commit always gives the same bytes. Run it from the top of the
// repository.
package main

import (
	"crypto/sha256"
	"flag"
	"fmt"
	"log"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"
)

const homepage = "https://github.com/keyturn-project/keyturn"

// release is what all the artifacts have in common.
type release struct {
	version, revision string
	// time is the commit's, and dates every file.
	time time.Time
}

// binary is keyturn for one architecture, by the name that Go, Debian and OCI
// all give it.
type binary struct {
	arch string
	data []byte
}

func main() {
	log.SetFlags(0)
	log.SetPrefix("dist: ")
	out := flag.String("out", "dist", "directory for the artifacts")
	version := flag.String("version", "", "version to stamp in (default: the commit's tag, or a pseudo-version)")
	arches := flag.String("arch", "amd64,arm64", "architectures to build for")
	prebuilt := flag.String("binary", "", "package this binary, for this machine's architecture, instead of building any")
	flag.Parse()
	if err := run(*out, *version, strings.Split(*arches, ","), *prebuilt); err != nil {
		log.Fatal(err)
	}
}

func run(out, version string, arches []string, prebuilt string) error {
	r, err := describe(version)
	if err != nil {
		return err
	}
	if prebuilt != "" {
		arches = []string{runtime.GOARCH}
	}
	artifacts := map[string][]byte{}
	var binaries []binary
	for _, arch := range arches {
		b := binary{arch: arch}
		if prebuilt != "" {
			b.data, err = os.ReadFile(prebuilt)
		} else {
			b.data, err = r.build(arch)
		}
		if err != nil {
			return err
		}
		binaries = append(binaries, b)
		artifacts[r.name("linux_"+arch)] = b.data
		if artifacts[r.name(arch+".deb")], err = r.deb(b); err != nil {
			return err
		}
	}
	if artifacts[r.name("image.tar")], err = r.image(binaries); err != nil {
		return err
	}
	return write(out, artifacts)
}

func (r release) name(suffix string) string {
	return "keyturn_" + strings.TrimPrefix(r.version, "v") + "_" + suffix
}

var semver = regexp.MustCompile(`^v\d+\.\d+\.\d+(-[0-9A-Za-z.-]+)?(\+[0-9A-Za-z.]+)?$`)

func describe(version string) (release, error) {
	head, err := git("show", "--no-patch", "--format=%H %ct", "HEAD")
	if err != nil {
		return release{}, fmt.Errorf("asking git for the commit: %w", err)
	}
	revision, committed, _ := strings.Cut(head, " ")
	seconds, err := strconv.ParseInt(committed, 10, 64)
	if err != nil {
		return release{}, err
	}
	r := release{version: version, revision: revision, time: time.Unix(seconds, 0).UTC()}
	if version == "" {
		if r.version, err = git("describe", "--tags", "--exact-match", "--match=v*"); err != nil {
			r.version = fmt.Sprintf("v0.0.0-%s-%.12s", r.time.Format("20060102150405"), revision)
		}
		if changes, _ := git("status", "--porcelain"); changes != "" {
			r.version += "+dirty"
		}
	}
	if !semver.MatchString(r.version) {
		return r, fmt.Errorf("%q is not a version such as v1.2.3", r.version)
	}
	return r, nil
}

func git(args ...string) (string, error) {
	out, err := exec.Command("git", args...).Output()
	return strings.TrimSpace(string(out)), err
}

func (r release) build(arch string) ([]byte, error) {
	log.Printf("building %s for linux/%s", r.version, arch)
	dir, err := os.MkdirTemp("", "keyturn-dist")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	path := filepath.Join(dir, "keyturn")
	cmd := exec.Command("go", "build", "-trimpath", "-ldflags=-s -w -X main.version="+r.version, "-o", path, "./cmd/keyturn")
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS=linux", "GOARCH="+arch)
	cmd.Stderr = os.Stderr
	if err := cmd.Run(); err != nil {
		return nil, fmt.Errorf("building for %s: %w", arch, err)
	}
	return os.ReadFile(path)
}

// write replaces the artifacts of any earlier run, and nothing else.
func write(dir string, artifacts map[string][]byte) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	old, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range old {
		if strings.HasPrefix(entry.Name(), "keyturn_") {
			if err := os.Remove(filepath.Join(dir, entry.Name())); err != nil {
				return err
			}
		}
	}
	var sums []byte
	for _, name := range slices.Sorted(maps.Keys(artifacts)) {
		mode := os.FileMode(0o644)
		if strings.Contains(name, "_linux_") {
			mode = 0o755
		}
		if err := os.WriteFile(filepath.Join(dir, name), artifacts[name], mode); err != nil {
			return err
		}
		sums = fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(artifacts[name]), name)
		fmt.Println(filepath.Join(dir, name))
	}
	return os.WriteFile(filepath.Join(dir, "SHA256SUMS"), sums, 0o644)
}
