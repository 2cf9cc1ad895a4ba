package control

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"
)

const socketName = "control.sock"

// withSocket calls use with a short name for the socket in dir. A socket's
// address holds only 107 bytes, and a state directory's path may be longer.
func withSocket[T io.Closer](dir string, use func(path string) (T, error)) (result T, err error) {
	if path := filepath.Join(dir, socketName); len(path) < 100 && path[0] != '@' {
		return use(path)
	}
	d, err := os.Open(dir)
	if err != nil {
		return result, err
	}
	defer func() { _ = d.Close() }()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", d.Fd(), socketName))
}

// Listen creates the socket in a state directory, whose lock the caller holds.
func Listen(ctx context.Context, dir string) (net.Listener, error) {
	if err := os.Remove(filepath.Join(dir, socketName)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	// Linux gives the socket's file the mode that the socket has when it is bound.
	private := net.ListenConfig{Control: func(_, _ string, conn syscall.RawConn) error {
		var chmodErr error
		err := conn.Control(func(fd uintptr) { chmodErr = syscall.Fchmod(int(fd), 0o600) })
		return errors.Join(err, chmodErr)
	}}
	return withSocket(dir, func(path string) (net.Listener, error) {
		l, err := private.Listen(ctx, "unix", path)
		if err == nil {
			l.(*net.UnixListener).SetUnlinkOnClose(false) // the short name will not last
		}
		return l, err
	})
}

func dial(ctx context.Context, dir string) (net.Conn, error) {
	return withSocket(dir, func(path string) (net.Conn, error) { return new(net.Dialer).DialContext(ctx, "unix", path) })
}
