package hooks

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

// script returns a hook that runs a shell script with one argument.
func script(t *testing.T, timeout, source, arg string) *Hooks {
	t.Helper()
	return preSwap(t, fmt.Sprintf("{timeout: %s, exec: {command: [sh, -c, %q, sh, %q]}}", timeout, source, arg))
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Errorf("never happened: %s", what)
			return
		}
	}
}

func readPIDs(path string) (pids []int) {
	data, _ := os.ReadFile(path)
	for field := range strings.FieldsSeq(string(data)) {
		pid, _ := strconv.Atoi(field)
		pids = append(pids, pid)
	}
	return pids
}

func isRunning(pid int) bool {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return err == nil && !strings.Contains(string(stat), ") Z ")
}

func TestExecIsToldTheEvent(t *testing.T) {
	t.Setenv("NOTIFY_SOCKET", "unused")
	t.Setenv("KEYTURN_HOOK_RETIRED", "inherited")
	t.Setenv("KEYTURN_STATE_DIR", "inherited")
	out := filepath.Join(t.TempDir(), "$HOME; *") // reaches the program as it is
	if err := script(t, "1m", `env | grep -e ^KEYTURN_HOOK -e ^KEYTURN_STATE -e ^NOTIFY | LC_ALL=C sort > "$1"`, out).Run(t.Context(), PreSwap, event); err != nil {
		t.Fatal(err)
	}
	want := "KEYTURN_HOOK_ADDED=" + eventAdded + `
KEYTURN_HOOK_MEMBER=cp-1
KEYTURN_HOOK_NEXT_HASH=sha256:cc
KEYTURN_HOOK_POINT=preSwap
KEYTURN_HOOK_PREVIOUS_HASH=sha256:bb
KEYTURN_HOOK_PROMOTED=aescbc/key2
KEYTURN_HOOK_RETIRED=
KEYTURN_HOOK_SOURCE_HASH=sha256:aa
KEYTURN_HOOK_STEP=promote
KEYTURN_STATE_DIR=inherited
`
	if got, _ := os.ReadFile(out); string(got) != want {
		t.Errorf("got\n%s", got)
	}
}

func TestExecThatCannotStart(t *testing.T) {
	for program, cause := range map[string]string{"echo hello": "not found", filepath.Join(t.TempDir(), "gone"): "no such file", writeFile(t, ""): "permission denied"} {
		wantError(t, preSwap(t, fmt.Sprintf("exec: {command: [%q]}", program)).Run(t.Context(), PreSwap, event), "number 1", cause, "\n  hint: ")
	}
}

func TestHungExecTimesOut(t *testing.T) {
	h := script(t, "100ms", `trap "" TERM; sleep 120`, "")
	err := h.Run(t.Context(), PreSwap, event)
	wantError(t, err, "timed out after 100ms", "\n  hint: ")
	if errors.Is(err, context.DeadlineExceeded) {
		t.Error("the hook's timeout passes for the caller's")
	}
	wantCounts(t, h, 0, 1, 0)
}

func TestExecIsKilledWithItsChildren(t *testing.T) {
	pids := filepath.Join(t.TempDir(), "pids")
	// The hook, a child, an orphan, and a grandchild in another process group.
	h := script(t, "2m", `echo $$ >> "$1"; sleep 120 & echo $! >> "$1"; (sleep 120 & echo $! >> "$1")
timeout 120 sh -c 'echo $$ >> "$0"; exec sleep 120' "$1"; true`, pids)
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error)
	go func() { done <- h.Run(ctx, PreSwap, event) }()
	eventually(t, "the processes start", func() bool { return len(readPIDs(pids)) == 4 })
	cancel()
	if err := <-done; !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	for i, pid := range readPIDs(pids) {
		eventually(t, fmt.Sprint("the end of process ", i), func() bool { return !isRunning(pid) })
	}
}

func TestExecMayLeaveAProcessRunning(t *testing.T) {
	pids := filepath.Join(t.TempDir(), "pids")
	if err := script(t, "1m", `sleep 120 & echo $! > "$1"`, pids).Run(t.Context(), PreSwap, event); err != nil {
		t.Fatal(err)
	}
	pid := readPIDs(pids)[0]
	if !isRunning(pid) {
		t.Fatal("it was killed")
	}
	_ = syscall.Kill(pid, syscall.SIGKILL)
}

func TestExecOutputIsBoundedAndHoldsNoKey(t *testing.T) {
	config := writeFile(t, "kind: EncryptionConfiguration\nkeys:\n- name: key1\n  secret: "+key+"\n")
	bare := `awk '/secret/ {print $2}' "$1"`
	for _, source := range []string{
		`cat "$1"`, `tail -1 "$1" | fold -w 9`, `base64 "$1"`, `od -c "$1"`, bare, bare + " | base64 -d", bare + " | base64 -d | od -An -tx1",
		`printf '\033[2J'; yes no space left | head -c 5000000`,
	} {
		err := script(t, "1m", source+"; exit 1", config).Run(t.Context(), PreSwap, event)
		wantError(t, err, "exit status 1: ")
		squeezed := strings.ReplaceAll(err.Error(), " ", "")
		if len(err.Error()) > 2*maxExcerpt || strings.ContainsAny(squeezed, "\n\x1b") || strings.Contains(squeezed, "f7e1fa") {
			t.Errorf("%s: %q", source, err)
		}
		for i := range len(key) - 5 {
			if strings.Contains(squeezed, key[i:i+6]) {
				t.Errorf("%s shows the key: %v", source, err)
				break
			}
		}
	}
}
