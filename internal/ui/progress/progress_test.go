package progress

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"
)

func TestLines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out bytes.Buffer
		New(&out, "quick").Done()

		bar := New(&out, "scan\x1b")
		time.Sleep(lineInterval + time.Second)
		bar.Set(0, 10_000)
		bar.Set(2_000, 10_000)
		time.Sleep(lineInterval)
		bar.Set(0, 10_000) // starts over
		bar.Set(4_000, 10_000)
		time.Sleep(lineInterval)
		bar.Done()
		bar.Done()
		want := `scan\x1b: starting
scan\x1b: 2,000 of 10,000 (20%), 500/s, 16s left
scan\x1b: 4,000 of 10,000 (40%), 1,000/s, 6s left
`
		if out.String() != want {
			t.Errorf("got:\n%swant:\n%s", &out, want)
		}
	})
}

func TestBarOnATerminal(t *testing.T) {
	t.Setenv("TERM", "xterm")
	screen, terminal := openTerminal(t)
	bar := New(terminal, "scanning")
	defer bar.Done()
	var shown strings.Builder
	await := func(want string) {
		t.Helper()
		buf := make([]byte, 4096)
		for deadline := time.Now().Add(time.Minute); !strings.Contains(shown.String(), want); {
			n, err := screen.Read(buf)
			if shown.Write(buf[:n]); err != nil || time.Now().After(deadline) {
				t.Fatalf("%q never showed in %q: %v", want, &shown, err)
			}
		}
	}
	bar.Set(1, 2)
	await("1 of 2 (50%)")
	await("[=====")
	bar.Set(2, 2)
	await("2 of 2 (100%)")
	bar.Set(1, 4) // a full bar can start over
	await("1 of 4 (25%)")
}

func openTerminal(t *testing.T) (screen, terminal *os.File) {
	check := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	fd, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_NONBLOCK, 0)
	check(err)
	check(unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	check(unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: 24, Col: 100}))
	n, err := unix.IoctlGetInt(fd, unix.TIOCGPTN)
	check(err)
	screen = os.NewFile(uintptr(fd), "ptmx")
	check(screen.SetReadDeadline(time.Now().Add(time.Minute)))
	terminal, err = os.OpenFile(fmt.Sprint("/dev/pts/", n), os.O_RDWR|unix.O_NOCTTY, 0)
	check(err)
	t.Cleanup(func() { _, _ = terminal.Close(), screen.Close() })
	return screen, terminal
}
