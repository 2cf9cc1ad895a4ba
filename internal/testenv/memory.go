package testenv

import (
	"fmt"
	"os"
	"strings"
	"time"
)

// PeakRSS returns the most memory, in bytes, that a running process has held
// so far, or 0 once it has ended.
func (p *Process) PeakRSS() int64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.Pid()))
	_, line, _ := strings.Cut(string(status), "VmHWM:")
	var kib int64
	_, _ = fmt.Sscan(line, &kib)
	return kib << 10
}

// MaxRSS waits for p to end and returns the most memory, in bytes, that it
// held. It samples the kernel's high-water mark, because the figure in a
// child's rusage starts from that of its parent.
func MaxRSS(p *Process) int64 {
	tick := time.NewTicker(2 * time.Millisecond)
	defer tick.Stop()
	var peak int64
	for {
		peak = max(peak, p.PeakRSS())
		select {
		case <-p.done:
			return peak
		case <-tick.C:
		}
	}
}
