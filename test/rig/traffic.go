package rig

import (
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/keyturn-project/keyturn/internal/testenv"
)

// Traffic is a client that writes Secrets to each server in turn, reads them
// from all, and remembers every value. No request of its may fail.
type Traffic struct {
	t       testenv.T
	servers []*testenv.APIServer
	stop    chan struct{}
	done    chan struct{}

	mu       sync.Mutex // held during each round, and during a pause
	values   map[string]string
	requests int
	failures []error
}

// StartTraffic starts the client. The servers must be ready.
func StartTraffic(t testenv.T, servers ...*testenv.APIServer) *Traffic {
	c := &Traffic{t: t, servers: servers, stop: make(chan struct{}), done: make(chan struct{}), values: map[string]string{}}
	t.Cleanup(c.halt)
	go func() {
		defer close(c.done)
		for round := 0; ; round++ {
			c.round(round)
			select {
			case <-c.stop:
				return
			case <-time.After(100 * time.Millisecond):
			}
		}
	}()
	return c
}

func (c *Traffic) round(n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	// Even rounds create a Secret that is never touched again, so only a
	// rewrite moves it. Odd rounds race the rewrite for a few others.
	name, value := fmt.Sprint("traffic-", n), fmt.Sprint("value-", n)
	if n%2 == 1 {
		name = fmt.Sprint("traffic-hot-", n%10)
	}
	c.requests++
	if err := c.servers[n%len(c.servers)].PutSecret("default", name, value); err != nil {
		c.failures = append(c.failures, fmt.Errorf("writing %s: %w", name, err))
		delete(c.values, name)
		return
	}
	c.values[name] = value
	c.read(name)
	c.read(fmt.Sprint("traffic-", n/4*2))
}

func (c *Traffic) read(name string) {
	want, ok := c.values[name]
	for i := 0; ok && i < len(c.servers); i++ {
		c.requests++
		if got, err := c.servers[i].GetSecret("default", name); err != nil {
			c.failures = append(c.failures, fmt.Errorf("reading %s from server %d: %w", name, i, err))
		} else if got != want {
			c.failures = append(c.failures, fmt.Errorf("server %d has %q for %s, want %q", i, got, name, want))
		}
	}
}

// Paused runs f while no request is made.
func (c *Traffic) Paused(f func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	f()
}

func (c *Traffic) halt() {
	select {
	case <-c.stop:
	default:
		close(c.stop)
	}
	<-c.done
}

// Finish stops the client, reads every value back from every server, and fails
// the test if any request has ever failed. It returns the number of requests.
func (c *Traffic) Finish() int {
	c.t.Helper()
	c.halt()
	for name := range maps.Keys(c.values) {
		c.read(name)
	}
	if len(c.failures) > 0 {
		c.t.Fatalf("%d of %d requests failed, the first: %v", len(c.failures), c.requests, c.failures[0])
	}
	c.t.Logf("%d requests on %d Secrets, none failed", c.requests, len(c.values))
	return c.requests
}

// Hurry waits until done accepts the status of all the machines. Rather than
// wait a minute for each poll, it restarts an API server that has a file to
// load, with the traffic, which may be nil, paused. Its patience starts again
// after each restart: a rotation on three machines takes nine.
func Hurry(traffic *Traffic, machines []*Machine, done func(*Machine) bool) {
	t := machines[0].t
	t.Helper()
	loaded := map[*Machine]string{}
	for {
		var behind *Machine
		testenv.Eventually(t, func() (pending error) {
			for _, m := range machines {
				s, err := m.Status()
				switch {
				case err != nil:
					return err
				case s.PublishedHash != "" && s.LiveEvidence == "" && loaded[m] != s.PublishedHash:
					behind, loaded[m] = m, s.PublishedHash
					return nil
				case !done(m):
					pending = errors.Join(pending, fmt.Errorf("%s is %s (%s): %s", m.Name, s.Phase, s.Reason, s.Message))
				}
			}
			return pending
		})
		switch {
		case behind == nil:
			return
		case traffic == nil:
			behind.API.Restart()
		default:
			traffic.Paused(behind.API.Restart)
		}
	}
}

// InSync reports whether the source on disk is live. It suits Hurry.
func InSync(m *Machine) bool {
	s, err := m.Status()
	return err == nil && s.Phase == "InSync" && s.SourceHash == m.SourceHash()
}
