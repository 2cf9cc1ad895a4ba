// Package testenv runs real etcd, kube-apiserver and keyturn processes for
// tests, benchmarks and the demo. Servers listen on loopback, keep their files
// in temporary directories, and end with the test that started them.
package testenv

import (
	"math/rand/v2"
	"net"
	"os"
	"strconv"
	"time"
)

// Patience bounds every wait. It is long because it only matters when a test
// is about to fail, or the machine is very busy.
const Patience = 3 * time.Minute

// T is the part of testing.TB that the harness uses, so that a program which
// is not a test can use it too.
type T interface {
	Helper()
	Cleanup(func())
	Failed() bool
	Fatalf(format string, args ...any)
	Logf(format string, args ...any)
	TempDir() string
}

// Eventually polls until check returns nil, and fails the test with check's
// last error when Patience runs out.
func Eventually(t T, check func() error) {
	t.Helper()
	if err := poll(check); err != nil {
		t.Fatalf("still not so after %v: %v", Patience, err)
	}
}

func poll(check func() error) error {
	deadline := time.Now().Add(Patience)
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		err := check()
		if err == nil || time.Now().After(deadline) {
			return err
		}
		time.Sleep(pause)
	}
}

// SocketDir returns a temporary directory whose path is short enough for unix
// sockets. T.TempDir's is not, as it holds the test's name.
func SocketDir(t T) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "kt")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// Addr reserves a loopback TCP address until the test ends, so a server can
// stop and come back on it. The port is below those that the kernel hands out,
// and the UDP port of the same number is the lock between test processes.
func Addr(t T) string {
	t.Helper()
	for range 1000 {
		addr := net.JoinHostPort("127.0.0.1", strconv.Itoa(20000+rand.IntN(10000)))
		lock, err := net.ListenPacket("udp", addr)
		if err != nil {
			continue
		}
		if listening(addr) {
			_ = lock.Close()
			continue
		}
		t.Cleanup(func() { _ = lock.Close() })
		return addr
	}
	t.Fatalf("no free port")
	return ""
}

func listening(addr string) bool {
	l, err := net.Listen("tcp", addr)
	if err == nil {
		_ = l.Close()
	}
	return err != nil
}

func must(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}
