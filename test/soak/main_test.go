//go:build soak

package soak

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"syscall"
	"testing"
	"time"

	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

const inNamespace = "KEYTURN_SOAK_IN_NAMESPACE"

// fullLength is time enough for every round, on a busy machine.
const fullLength = 30 * time.Minute

// TestMain runs the test again in a mount namespace of its own, so that its
// mounts are seen by nobody else and end with it.
func TestMain(m *testing.M) {
	if os.Getenv(inNamespace) != "" {
		os.Exit(m.Run())
	}
	runtime.LockOSThread() // the child is killed when the thread that started it ends
	cmd := exec.Command("/proc/self/exe", os.Args[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), inNamespace+"=1"), os.Stdout, os.Stderr
	// With Unshareflags, Go also makes every mount private.
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL}
	if os.Geteuid() != 0 {
		cmd.SysProcAttr.Cloneflags = syscall.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	if err := cmd.Run(); err != nil {
		fmt.Fprintln(os.Stderr, "the campaign, in its mount namespace:", err)
		os.Exit(1)
	}
}

func TestCampaign(t *testing.T) {
	duration, seed := fullLength, uint64(rand.Uint32())
	var err error
	if s := os.Getenv("KEYTURN_SOAK_DURATION"); s != "" {
		duration, err = time.ParseDuration(s)
		fx.Must(t, err)
	}
	if s := os.Getenv("KEYTURN_SOAK_SEED"); s != "" {
		seed, err = strconv.ParseUint(s, 10, 64)
		fx.Must(t, err)
	}
	t.Logf("KEYTURN_SOAK_SEED=%d KEYTURN_SOAK_DURATION=%v", seed, duration)

	cycle := chooseRounds(t, seed, os.Getenv("KEYTURN_SOAK_ROUNDS"))
	c := newCampaign(t, seed, duration, cycle[0])
	defer c.report()
	for n := 0; !c.over(); n++ {
		// A generator for each round keeps one round's timing out of the next one's choices.
		c.rand = rand.New(rand.NewPCG(seed, uint64(n+1)))
		c.play(cycle, n)
	}
	for _, m := range c.members {
		m.killDaemon(time.Hour) // or the schedule would go on publishing
	}
	c.backups.halt()
	c.client.halt()
	c.client.readBack(c.tend)
	c.files.bootAll(c.tend)

	if duration < fullLength {
		return
	}
	c.countFromLogs()
	required := []string{sharedSources, snapshotsOpened, openedSealed, openedPlain}
	for _, m := range c.members {
		required = append(required, "keys promoted on "+m.Name, "keys retired on "+m.Name)
	}
	for _, r := range cycle {
		required = append(required, r.shows...)
	}
	for _, event := range required {
		if c.counts.get(event) == 0 {
			t.Errorf("the campaign is incomplete: it has no count of %q", event)
		}
	}
}
