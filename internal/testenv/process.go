package testenv

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"
)

// Process is a child that is killed when the test ends, or when the test
// process dies. The end of its output is logged if the test fails.
type Process struct {
	t    T
	name string
	cmd  *exec.Cmd
	log  string
	done chan struct{}
}

// Start starts the program at path.
func Start(t T, path string, args ...string) *Process {
	t.Helper()
	return StartCommand(t, exec.Command(path, args...))
}

// StartCommand is Start for a command with its own environment or directory.
// Streams that cmd leaves nil go to Output.
func StartCommand(t T, cmd *exec.Cmd) *Process {
	t.Helper()
	return start(t, filepath.Base(cmd.Path), cmd)
}

func start(t T, name string, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{t: t, name: name, cmd: cmd, log: filepath.Join(t.TempDir(), "log"), done: make(chan struct{})}
	log, err := os.Create(p.log)
	must(t, err)
	defer func() { _ = log.Close() }()
	if cmd.Stdout == nil {
		cmd.Stdout = log
	}
	if cmd.Stderr == nil {
		cmd.Stderr = log
	}
	if err := spawn(cmd); err != nil {
		t.Fatalf("starting %s: %v", name, err)
	}
	go func() {
		_ = cmd.Wait() // the status is in cmd.ProcessState
		close(p.done)
	}()
	t.Cleanup(func() {
		p.Kill()
		if t.Failed() {
			t.Logf("last output of %s (pid %d):\n%s", name, p.Pid(), p.tail())
		}
	})
	return p
}

// spawner is one thread that lives as long as the process. The kernel sends a
// child its parent-death signal when the thread that started it ends.
var spawner = func() chan<- func() {
	jobs := make(chan func())
	go func() {
		runtime.LockOSThread()
		for job := range jobs {
			job()
		}
	}()
	return jobs
}()

func spawn(cmd *exec.Cmd) error {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	result := make(chan error)
	spawner <- func() { result <- cmd.Start() }
	return <-result
}

// withHostname returns a command that sees a host name of its own.
func withHostname(hostname, path string, args ...string) *exec.Cmd {
	cmd := exec.Command("sh", append([]string{"-c", `hostname "$0" && exec "$@"`, hostname, path}, args...)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWUTS}
	if os.Geteuid() != 0 {
		cmd.SysProcAttr.Cloneflags |= syscall.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	return cmd
}

// Pid returns the process's ID.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Signal sends sig, unless the process has ended.
func (p *Process) Signal(sig os.Signal) { _ = p.cmd.Process.Signal(sig) }

// Done is closed once the process has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// Wait returns the exit status, or -1 if a signal ended the process.
func (p *Process) Wait() int {
	p.t.Helper()
	select {
	case <-p.done:
	case <-time.After(Patience):
		p.t.Fatalf("%s is still running after %v", p.name, Patience)
	}
	return p.cmd.ProcessState.ExitCode()
}

// Kill ends the process with SIGKILL.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	<-p.done
}

// Stop ends the process with SIGTERM, and returns its exit status.
func (p *Process) Stop() int {
	p.t.Helper()
	p.Signal(syscall.SIGTERM)
	return p.Wait()
}

// stopWithin is Stop for servers that would spend a minute on open watches.
func (p *Process) stopWithin(grace time.Duration) {
	p.Signal(syscall.SIGTERM)
	select {
	case <-p.done:
	case <-time.After(grace):
		p.Kill()
	}
}

// Output returns all that the process has written so far, on both streams.
func (p *Process) Output() string {
	data, err := os.ReadFile(p.log)
	if err != nil {
		return err.Error()
	}
	return string(data)
}

func (p *Process) tail() string {
	lines := strings.SplitAfter(p.Output(), "\n")
	return strings.Join(lines[max(0, len(lines)-25):], "")
}

// await polls until ready returns nil, and gives up if the process ends.
func (p *Process) await(ready func() error) error {
	err := poll(func() error {
		if p.Exited() {
			return nil
		}
		return ready()
	})
	if p.Exited() {
		return fmt.Errorf("%s ended with %v:\n%s", p.name, p.cmd.ProcessState, p.tail())
	}
	if err != nil {
		return fmt.Errorf("%s is not ready after %v: %w", p.name, Patience, err)
	}
	return nil
}
