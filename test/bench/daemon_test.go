// Package bench measures the keyturn binary beside its baselines, against real
// etcd and kube-apiserver. The benchmarks set their own sample sizes: run them
// with -benchtime=1x.
package bench

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/test/rig"
)

// defaultDrain takes the place of the rig's short one.
const defaultDrain = time.Minute

var firstSource = fx.File(fx.Static("aescbc", "key0"))

// join starts a daemon and its API server, and returns once they are in sync on
// firstSource.
func join(b *testing.B, store *testenv.Etcd, name string, flags ...string) *rig.Machine {
	m := rig.NewMachine(b, name)
	m.Flags = append(flags, fmt.Sprint("--drain=", defaultDrain))
	m.WithAPIServer(testenv.APIServerOptions{Etcd: store, Hostname: name}).Deliver(firstSource)
	m.StartDaemon()
	testenv.Eventually(b, func() error { _, err := os.Stat(m.Published); return err })
	m.API.Start()
	m.AwaitInSync()
	return m
}

// series returns the first line of a metrics page that starts with name and
// holds label, and its value.
func series(page, name, label string) (line string, value float64) {
	for line := range strings.Lines(page) {
		if strings.HasPrefix(line, name) && strings.Contains(line, label) {
			_, _ = fmt.Sscan(line[strings.LastIndexByte(line, ' '):], &value)
			return line, value
		}
	}
	return "", 0
}

// cpuTime returns what running processes have used, to the nanosecond. The
// figures in /proc are in ticks of 10 ms.
func cpuTime(b *testing.B, pids ...int) (sum time.Duration) {
	for _, pid := range pids {
		var used unix.Timespec
		clock := int32(^pid<<3 | 2) // as clock_getcpuclockid makes it
		fx.Must(b, unix.ClockGettime(clock, &used))
		sum += time.Duration(used.Nano())
	}
	return sum
}

// endedCPUTime returns what the child processes that have ended have used.
func endedCPUTime(b *testing.B) time.Duration {
	var usage unix.Rusage
	fx.Must(b, unix.Getrusage(unix.RUSAGE_CHILDREN, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// rss returns a process's resident memory, and the part of it that is no file's.
func rss(b *testing.B, p *testenv.Process) (all, private int64) {
	statm, err := os.ReadFile(fmt.Sprintf("/proc/%d/statm", p.Pid()))
	fx.Must(b, err)
	var size, resident, shared int64
	_, err = fmt.Sscan(string(statm), &size, &resident, &shared)
	fx.Must(b, err)
	page := int64(os.Getpagesize())
	return resident * page, (resident - shared) * page
}

func percentile(samples []time.Duration, p int) time.Duration {
	return slices.Sorted(slices.Values(samples))[(len(samples)-1)*p/100]
}

func percentileMillis(samples []time.Duration, p int) float64 {
	return percentile(samples, p).Seconds() * 1000
}

func mebibytes(bytes int64) float64 { return float64(bytes) / (1 << 20) }
