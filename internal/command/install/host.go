package install

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"unicode"
	"unicode/utf8"

	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// Binary is where the package and the image keep keyturn.
const Binary = "/usr/bin/keyturn"

// tree is keyturn's directory. Each part has a directory of its own, so that
// a container can be given one without the others.
type tree string

func (t tree) source() string      { return filepath.Join(string(t), "source", "encryption.yaml") }
func (t tree) published() string   { return filepath.Join(string(t), "live", "encryption.yaml") }
func (t tree) kubeconfig() string  { return filepath.Join(string(t), "credentials", "keyturn.conf") }
func (t tree) certificate() string { return filepath.Join(string(t), "credentials", "client.pem") }
func (t tree) rbac() string        { return filepath.Join(string(t), "rbac.yaml") }
func (t tree) recovery() string    { return filepath.Join(string(t), "recovery") }
func (t tree) backups() string     { return filepath.Join(string(t), "backup") }

// host is where the machine's file system is mounted, or "" on the machine.
// Paths are kept as the machine sees them, and only joined to it for I/O.
type host string

func (h host) path(path string) string { return filepath.Join(string(h), path) }

func (h host) exists(path string) bool {
	_, err := os.Lstat(h.path(path))
	return err == nil
}

func (h host) read(path string) ([]byte, error) {
	if info, err := os.Stat(h.path(path)); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", h.path(path))
	}
	return os.ReadFile(h.path(path))
}

func (h host) readIfThere(path string) ([]byte, error) {
	data, err := h.read(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return data, err
}

// name returns the machine's host name.
func (h host) name() string {
	if h == "" {
		name, _ := os.Hostname()
		return name
	}
	data, _ := h.read("/etc/hostname")
	return strings.TrimSpace(string(data))
}

// requireInside fails if a link would lead a write out of the root, as an
// absolute one does: it would land on the machine that runs the installer.
func (h host) requireInside(path string) error {
	if h == "" || h == "/" || !filepath.IsAbs(path) {
		return nil
	}
	root, err := os.OpenRoot(string(h))
	if err != nil {
		return fmt.Errorf("--root: %w", err)
	}
	defer func() { _ = root.Close() }()
	if _, err := root.Stat("." + path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fault.Errorf("cannot write %s under %s: %w", path, h, err).WithHint("nothing was changed; links under --root must be relative")
	}
	return nil
}

// sharedDirs hold too much of the machine to be mounted into a container.
var sharedDirs = []string{
	"/", "/etc", "/etc/kubernetes", "/home", "/opt", "/root", "/run", "/tmp", "/usr", "/usr/bin", "/var", "/var/lib", "/var/run",
}

// mountable reports whether mounting a file's directory is a sound way to show
// it to a container. A link that leaves the directory would dangle there.
func (h host) mountable(path string) bool {
	if slices.Contains(sharedDirs, filepath.Dir(path)) {
		return false
	}
	if !h.exists(path) {
		return true
	}
	dir, err := os.OpenRoot(h.path(filepath.Dir(path)))
	if err != nil {
		return false
	}
	defer func() { _ = dir.Close() }()
	_, err = dir.Stat(filepath.Base(path))
	return err == nil
}

// needsDACOverride reports whether a file is out of reach for root without capabilities,
// who is bound by permissions like anyone else.
func (h host) needsDACOverride(path string) bool {
	for name, need := range map[string]fs.FileMode{path: 0o4, filepath.Dir(path): 0o5} {
		info, err := os.Stat(h.path(name))
		if err != nil {
			continue // not there yet, and so will be root's
		}
		owner, perm := info.Sys().(*syscall.Stat_t), info.Mode().Perm()
		asGroup := owner.Gid == 0 && perm>>3&need == need
		if !ownedByInstaller(owner) && !asGroup && perm&need != need {
			return true
		}
	}
	return false
}

// ownedByRoot reports whether a file and its directory are wholly root's, so that
// replacing the file takes no capability.
func (h host) ownedByRoot(path string) bool {
	for _, name := range []string{path, filepath.Dir(path)} {
		info, err := os.Stat(h.path(name))
		if err != nil {
			continue // not there yet, and so will be root's
		}
		owner := info.Sys().(*syscall.Stat_t)
		if int(owner.Uid) != os.Geteuid() || int(owner.Gid) != os.Getegid() {
			return false
		}
	}
	return true
}

// OptionError is a fault in what the operator asked for, not in the machine.
type OptionError string

func (e OptionError) Error() string { return string(e) }

// checkText rejects what no manifest or unit file could hold faithfully.
func checkText(values ...string) error {
	for _, v := range values {
		if !utf8.ValidString(v) || strings.ContainsFunc(v, func(r rune) bool { return !unicode.IsPrint(r) }) {
			return OptionError(fmt.Sprintf("%q holds a character that is not printable", v))
		}
	}
	return nil
}

// cleanPaths checks the paths of flags, and normalises them in place.
func cleanPaths(paths ...*string) error {
	for _, p := range paths {
		if !filepath.IsAbs(*p) {
			return fault.Wrap(OptionError(fmt.Sprintf("%q is not an absolute path", *p))).
				WithHint("give paths as the machine sees them, without --root")
		}
		if err := checkText(*p); err != nil {
			return err
		}
		*p = filepath.Clean(*p)
	}
	return nil
}

func within(path, dir string) bool {
	return strings.HasPrefix(path+"/", strings.TrimSuffix(dir, "/")+"/")
}
