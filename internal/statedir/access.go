package statedir

import (
	"cmp"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/record"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// access is a file's owner and mode.
type access struct {
	Version int         `json:"version"`
	UID     uint32      `json:"uid"`
	GID     uint32      `json:"gid"`
	Mode    fs.FileMode `json:"mode"`
}

var accessFormat = record.Format[access]{Version: Version}

func accessOf(info fs.FileInfo) access {
	stat := info.Sys().(*syscall.Stat_t)
	return access{Version, stat.Uid, stat.Gid, info.Mode().Perm()}
}

// accessAt reports false if there is no file to be seen at path.
func accessAt(path string) (access, bool) {
	info, err := os.Stat(path)
	if err != nil {
		return access{}, false
	}
	return accessOf(info), true
}

func (a access) worldReadable() bool { return a.Mode&0o004 != 0 }

// EveryoneCanRead reports whether a file's mode, and that of each directory above it, lets every user in.
func EveryoneCanRead(path string) bool {
	if file, _ := accessAt(path); !file.worldReadable() {
		return false
	}
	path, err := Resolve(path)
	for err == nil && path != "/" {
		path = filepath.Dir(path)
		if dir, _ := accessAt(path); dir.Mode&0o001 == 0 {
			return false
		}
	}
	return true
}

// remember saves the published file's owner and mode, in case the file is deleted.
func (d *Dir) remember(a access) {
	usual := access{Version, uint32(os.Geteuid()), uint32(os.Getegid()), 0o600}
	if a == *cmp.Or(d.access, &usual) {
		return
	}
	d.access = &a
	_ = Store(accessFormat, d.File(accessFile), a) // or else only this process knows
}

// mayTighten reports whether the API server is sure to read the published file
// with mode 0600: it runs as the file's owner, or the directory already keeps
// every other user out.
func (d *Dir) mayTighten() bool {
	file, exists := accessAt(d.published)
	if !exists && d.access != nil {
		file = *d.access
	}
	if d.ServerUID != nil {
		return *d.ServerUID == file.UID
	}
	dir, seen := accessAt(filepath.Dir(d.published))
	return seen && dir.UID == file.UID && dir.Mode&0o011 == 0
}

// CheckPublishedMode objects if next has a secret that the published file has not
// had, and every user of this machine could read it there.
func (d *Dir) CheckPublishedMode(in plan.Input, next *config.File) *status.Cause {
	file, _ := accessAt(d.published)
	if !file.worldReadable() || d.mayTighten() {
		return nil
	}
	for _, key := range in.NewKeys(next) {
		if key.Provider.IsStatic() {
			return status.Waiting.Because(status.PublishFailed, "every user of this machine can read %s (mode %04o), so no new key is put in it", d.published, file.Mode).
				WithHint(`keyturn cannot tell that the API server would still read it with another mode: make that server's user its owner, and run "chmod 600" on it`)
		}
	}
	return nil
}

// CheckSourceMode fails if ReplaceFile would lock the daemon of stateDir out of
// its source, by taking away everyone's right to read it.
func CheckSourceMode(source, stateDir string) error {
	file, _ := accessAt(source)
	daemon, _ := accessAt(filepath.Join(stateDir, memberFile))
	if !file.worldReadable() || daemon.UID == 0 || daemon.UID == file.UID {
		return nil
	}
	return fault.Errorf("every user of this machine can read %s (mode %04o), so no new key is put in it", source, file.Mode).
		WithHint(`the daemon runs as user %d: make that its owner, and run "chmod 600" on it`, daemon.UID)
}
