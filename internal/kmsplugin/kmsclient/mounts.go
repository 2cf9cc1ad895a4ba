package kmsclient

import (
	"context"
	"io/fs"
	"os"
	"strings"
)

// Mounts knows where this machine keeps a file that the API server sees at a path.
type Mounts interface {
	HostPath(containerPath string) (string, bool)
}

type mountsKey struct{}

// WithMounts returns a context whose calls take an endpoint for a path in the API
// server's container.
func WithMounts(ctx context.Context, m Mounts) context.Context {
	return context.WithValue(ctx, mountsKey{}, m)
}

// locate returns the socket's path for this process. That is the machine's,
// unless there is no socket there: a process in the Pod has the container's.
func locate(ctx context.Context, address string) string {
	m, ok := ctx.Value(mountsKey{}).(Mounts)
	if !ok || strings.HasPrefix(address, "@") {
		return address
	}
	host, mounted := m.HostPath(address)
	if info, err := os.Stat(host); mounted && err == nil && info.Mode().Type() == fs.ModeSocket {
		return host
	}
	return address
}
