package main

import (
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/keyturn-project/keyturn/internal/testenv"
)

// session gives the test harness what it needs of a testing.T.
type session struct {
	dir    string
	failed atomic.Bool

	mu       sync.Mutex
	cleanups []func()
}

// run calls script, cleans up however that ends, and returns the exit status.
func run(script func(*session)) int {
	dir, err := os.MkdirTemp("", "keyturn-demo-")
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	t := &session{dir: dir}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	interrupt := make(chan os.Signal, 1)
	signal.Notify(interrupt, os.Interrupt, syscall.SIGTERM)
	exit := 0
	select {
	case <-spawn(func() { script(t) }):
	case <-interrupt:
		exit = 1
	}
	for cleanup := t.pop(); cleanup != nil; cleanup = t.pop() {
		<-spawn(cleanup)
	}
	if t.Failed() {
		return 1
	}
	return exit
}

// spawn runs f where Fatalf can end it.
func spawn(f func()) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		defer close(done)
		f()
	}()
	return done
}

func (t *session) pop() (cleanup func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if n := len(t.cleanups); n > 0 {
		cleanup, t.cleanups = t.cleanups[n-1], t.cleanups[:n-1]
	}
	return cleanup
}

func (t *session) Cleanup(f func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.cleanups = append(t.cleanups, f)
}

func (t *session) Helper()      {}
func (t *session) Failed() bool { return t.failed.Load() }

func (t *session) Logf(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }

func (t *session) Fatalf(format string, args ...any) {
	t.Logf(format, args...)
	t.failed.Store(true)
	runtime.Goexit()
}

func (t *session) check(err error) {
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func (t *session) TempDir() string {
	dir, err := os.MkdirTemp(t.dir, "")
	t.check(err)
	return dir
}

// startShown starts a program that writes to the demo's own terminal.
func (t *session) startShown(path string, args ...string) *testenv.Process {
	cmd := exec.Command(path, args...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	return testenv.StartCommand(t, cmd)
}
