package bench

import (
	"testing"
	"time"
)

// serverPoll is how often kube-apiserver looks at its file.
const serverPoll = time.Minute

// The steps of a rotation that publish a file.
const (
	stage = iota
	promote
	retire
	steps
)

// timeline is one rotation, in time since its command was started. It gives two
// measures of what keyturn adds, because each has a blind spot: a delay that
// ends before the next poll does not show against ideal, and the poll that a
// short delay misses does not show in lag.
type timeline struct {
	servers []serverTimes
	// rewrite is how long the servers took to write the objects.
	rewrite time.Duration
	end     time.Duration
}

// serverTimes has published from the daemon's history, and loaded from the API
// server's own metrics.
type serverTimes struct {
	published, loaded [steps]time.Duration
}

// allowed returns the earliest time at which it is safe to publish a step to
// server i, given when the servers loaded the steps before it.
func (t timeline) allowed(step, i int, servers []serverTimes) (at time.Duration) {
	for j, s := range servers {
		switch {
		case step == promote && j != i:
			at = max(at, s.loaded[stage])
		case step == retire: // the drain counts from the end of the rewrite too
			at = max(at, s.loaded[promote]+t.rewrite+defaultDrain)
		}
	}
	return at
}

// ideal replays the rotation on the same polls with a keyturn that takes no time
// at all: it publishes each step the moment that is safe, and ends the moment
// the last server has loaded the last.
func (t timeline) ideal() (end time.Duration) {
	replay := make([]serverTimes, len(t.servers))
	for step := range steps {
		for i, s := range t.servers {
			poll := s.loaded[stage] % serverPoll
			for poll <= t.allowed(step, i, replay) {
				poll += serverPoll
			}
			replay[i].loaded[step], end = poll, max(end, poll)
		}
	}
	return end
}

// lag adds up how late each step was on its slowest member, and how long the
// command outlasted the last reload. The preflight checks and the scans are in it.
func (t timeline) lag() (sum time.Duration) {
	var lastLoad time.Duration
	for step := range steps {
		if step == stage && len(t.servers) == 1 {
			continue // one file does for this step and the next
		}
		var slowest time.Duration
		for i, s := range t.servers {
			slowest, lastLoad = max(slowest, s.published[step]-t.allowed(step, i, t.servers)), max(lastLoad, s.loaded[step])
		}
		sum += slowest
	}
	return sum + t.end - lastLoad
}

func TestTimeline(t *testing.T) {
	seconds := func(a, b, c time.Duration) [steps]time.Duration {
		return [steps]time.Duration{a * time.Second, b * time.Second, c * time.Second}
	}
	for name, c := range map[string]struct {
		servers         []serverTimes
		rewrite, end    time.Duration
		ideal, totalLag time.Duration
	}{
		"the drain ends just after a poll": {[]serverTimes{{seconds(1, 1, 97), seconds(30, 30, 150)}}, 5, 151, 150, 4},
		"a long rewrite":                   {[]serverTimes{{seconds(1, 1, 222), seconds(30, 30, 270)}}, 130, 271, 270, 4},
		"a missed poll": {[]serverTimes{
			{seconds(1, 12, 137), seconds(10, 70, 190)},
			{seconds(1, 12, 137), seconds(11, 71, 191)},
		}, 5, 192, 191, 5},
	} {
		line := timeline{c.servers, c.rewrite * time.Second, c.end * time.Second}
		if line.ideal() != c.ideal*time.Second || line.lag() != c.totalLag*time.Second {
			t.Errorf("%s: ideal %v and lag %v, want %d s and %d s", name, line.ideal(), line.lag(), c.ideal, c.totalLag)
		}
	}
}
