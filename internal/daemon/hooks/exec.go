package hooks

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

type execAction struct {
	command []string
}

// execSpec holds pointers, because the decoder would drop an argument such as
// null or ~ from a list of strings in silence.
type execSpec struct {
	Command []*string `yaml:"command"`
}

func (s *execSpec) build() (*execAction, error) {
	var a execAction
	for _, word := range s.Command {
		if word == nil {
			return nil, hinted("exec.command: an item is empty, or YAML reads it as null", "put quotes around it")
		}
		a.command = append(a.command, *word)
	}
	if len(a.command) == 0 || a.command[0] == "" {
		return nil, hinted("exec.command: the command is missing", "write it as a list: [program, argument]")
	}
	return &a, nil
}

func (a *execAction) run(ctx context.Context, facts []fact) error {
	cmd := exec.CommandContext(ctx, a.command[0], a.command[1:]...)
	// systemd's variables would let a hook speak for the daemon.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool {
		return strings.HasPrefix(v, "NOTIFY_SOCKET=") || strings.HasPrefix(v, "WATCHDOG_")
	})
	for _, f := range facts {
		cmd.Env = append(cmd.Env, f.variable())
	}
	var out output
	cmd.Stdout, cmd.Stderr = &out, &out
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Cancel = func() error {
		killSession(cmd.Process.Pid)
		return nil
	}
	// A process that the hook has left running may hold its output open.
	cmd.WaitDelay = time.Second

	err := cmd.Run()
	switch {
	case err == nil, errors.Is(err, exec.ErrWaitDelay):
		return nil
	case errors.Is(err, exec.ErrNotFound), errors.Is(err, fs.ErrNotExist), errors.Is(err, fs.ErrPermission), errors.Is(err, syscall.ENOEXEC):
		return hinted(fmt.Sprintf("cannot start %q: %v", a.command[0], errors.Unwrap(err)),
			"the program, and a script's #! interpreter, must be executable where keyturn runs; each argument is a list item of its own")
	}
	return fmt.Errorf("%w%s", err, out.excerpt())
}

// killSession kills a hook and all that it has started. Its process group is
// not enough: timeout(1) and shells with job control start groups of their own.
func killSession(id int) {
	_ = unix.Kill(-id, unix.SIGKILL)
	killed := map[int]bool{}
	for found := true; found; { // until nothing has forked behind the search
		found = false
		entries, _ := os.ReadDir("/proc")
		for _, entry := range entries {
			pid, err := strconv.Atoi(entry.Name())
			if err != nil || killed[pid] {
				continue
			}
			if session, err := unix.Getsid(pid); err == nil && session == id {
				killed[pid] = true
				found = unix.Kill(pid, unix.SIGKILL) == nil || found
			}
		}
	}
}
