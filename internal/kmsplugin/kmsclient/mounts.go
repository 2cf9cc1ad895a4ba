package kmsclient

import (
	"io/fs"
	"os"
	"strings"
	"sync/atomic"
)

// Mounts knows where this machine keeps a file that the API server sees at a path.
type Mounts interface {
	HostPath(containerPath string) (string, bool)
}

var mounts atomic.Pointer[Mounts]

// FollowMounts makes every later Dial in this process take an endpoint for a path
// in the API server's container. nil ends that.
func FollowMounts(m Mounts) { mounts.Store(&m) }

// locate returns the socket's path for this process. That is the machine's,
// unless there is no socket there: a process in the Pod has the container's.
func locate(address string) string {
	m := mounts.Load()
	if m == nil || *m == nil || strings.HasPrefix(address, "@") {
		return address
	}
	host, mounted := (*m).HostPath(address)
	if info, err := os.Stat(host); mounted && err == nil && info.Mode().Type() == fs.ModeSocket {
		return host
	}
	return address
}
