package untidy

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/test/rig"
)

func TestDaemonOutlivesItsLogReader(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func(reader, writer *os.File) error{
		"closed": func(reader, _ *os.File) error { return reader.Close() },
		"stalled": func(_, writer *os.File) error {
			size, err := unix.FcntlInt(writer.Fd(), unix.F_GETPIPE_SZ, 0)
			if err == nil {
				_, err = writer.Write(make([]byte, size))
			}
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			reader, writer, err := os.Pipe()
			fx.Must(t, err)
			defer func() { _, _ = reader.Close(), writer.Close() }()
			fx.Must(t, fail(reader, writer))

			m := rig.NewMachine(t, "cp1")
			m.Seed(aescbc("a"))
			daemon := exec.CommandContext(t.Context(), testenv.Keyturn(t), m.RunArgs()...)
			daemon.Stderr = writer
			fx.Must(t, daemon.Start())
			for _, source := range []string{aescbc("a"), aescbc("a", "b"), aescbc("a", "b", "c")} {
				hash := m.Deliver(source)
				testenv.Eventually(t, func() error {
					s, err := m.Status()
					if err == nil && (s.PublishedHash != hash || s.Phase != status.InSync) {
						err = fmt.Errorf("the daemon is %s: %s", s.Phase, s.Message)
					}
					return err
				})
			}
			fx.Must(t, daemon.Process.Signal(syscall.SIGTERM))
			fx.Must(t, daemon.Wait())
		})
	}
}
