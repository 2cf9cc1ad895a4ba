package watch

import (
	"errors"

	"golang.org/x/sys/unix"
)

// hasWriter reports whether any process is known to hold a regular file open
// for writing. fsnotify does not report a close, but the kernel refuses a read
// lease on such a file. A lease that is granted is given back at once.
//
// Only the file's owner, or a process with CAP_LEASE, may ask, and network file
// systems refuse for reasons of their own. With no answer the result is false.
func hasWriter(path string) bool {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC|unix.O_NOCTTY, 0)
	if err != nil {
		return false
	}
	defer func() { _ = unix.Close(fd) }()

	var fs unix.Statfs_t
	if unix.Fstatfs(fd, &fs) != nil {
		return false
	}
	switch fs.Type {
	case unix.NFS_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC:
		return false
	}
	_, err = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_RDLCK)
	if err == nil {
		// A child that is being forked shares fd, and would keep the lease alive.
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_UNLCK)
	}
	return errors.Is(err, unix.EAGAIN)
}
