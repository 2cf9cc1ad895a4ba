package install

import (
	"os"
	"syscall"

	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// planModes takes the configs out of other users' sight before a new key gets
// into them. currentPath is the file that the API server reads now.
func (s *setup) planModes(currentPath string) error {
	for _, path := range []string{s.sourcePath, s.publishedPath} {
		info, err := os.Stat(s.host.path(path))
		if err != nil || info.Mode().Perm()&0o004 == 0 {
			continue
		}
		serverReadsIt := path == s.publishedPath || path == currentPath
		if !ownedByInstaller(info.Sys().(*syscall.Stat_t)) || (serverReadsIt && s.server.RunsAs() != 0) {
			return fault.Errorf("every user of this machine can read %s (mode %04o), and so could read each new key; nothing was changed", path, info.Mode().Perm()).
				WithHint("keyturn cannot tell who needs that file: give it to their user or group, and run: chmod o-rwx %s", text.ShellWord(path))
		}
		s.add(Change{Action: Update, Path: path, Summary: "mode 0600, as every user could read its keys"}, makePrivate)
		s.warn("Every user of this machine could read the keys in %s. Consider them leaked, and rotate.", path)
	}
	return nil
}

func makePrivate(path string) error { return os.Chmod(path, 0o600) }

// ownedByInstaller reports whether a file is root's. Under --root, the user who
// runs the installer stands for root.
func ownedByInstaller(file *syscall.Stat_t) bool {
	return file.Uid == 0 || int(file.Uid) == os.Geteuid()
}
