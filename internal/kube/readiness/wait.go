// Package readiness waits for the components of one control-plane machine.
package readiness

import (
	"context"
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	pollInterval = 500 * time.Millisecond
	// probeTimeout keeps one dead connection from using up the whole wait.
	probeTimeout = 15 * time.Second
)

// Check is one thing to wait for.
type Check struct {
	// Name is the component, and Target what is asked about it.
	Name, Target string
	probe        func(context.Context) error
	// next is the commands that show why the check fails.
	next []string
}

// Result is how a check ended.
type Result struct {
	Name    string  `json:"name"`
	Target  string  `json:"target"`
	OK      bool    `json:"ok"`
	Seconds float64 `json:"seconds"`
	// Error is the last real cause, and Next the commands that tell more.
	Error string   `json:"error,omitempty"`
	Next  []string `json:"next,omitempty"`
}

// Wait polls all the checks at once, until each has passed or ctx ends. It
// calls done, one call at a time, as each ends. The results are in order.
func Wait(ctx context.Context, checks []Check, done func(Result)) []Result {
	results := make([]Result, len(checks))
	var mu sync.Mutex
	var wg sync.WaitGroup
	for i, c := range checks {
		wg.Go(func() {
			start := time.Now()
			err := poll(ctx, c.probe)
			r := Result{Name: c.Name, Target: c.Target, OK: err == nil, Seconds: time.Since(start).Round(100 * time.Millisecond).Seconds()}
			if err != nil {
				r.Error, r.Next = err.Error(), c.next
			}
			mu.Lock()
			defer mu.Unlock()
			results[i] = r
			done(r)
		})
	}
	wg.Wait()
	return results
}

// poll returns the error of the last attempt that ran its course: that of an
// attempt cut short by ctx says nothing about the component.
func poll(ctx context.Context, probe func(context.Context) error) (last error) {
	_ = wait.PollUntilContextCancel(ctx, pollInterval, true, func(ctx context.Context) (bool, error) {
		attempt, cancel := context.WithTimeout(ctx, probeTimeout)
		defer cancel()
		switch err := probe(attempt); {
		case err == nil || ctx.Err() == nil:
			last = err
		case last == nil:
			last = fmt.Errorf("no answer in time: %w", err)
		}
		return last == nil, nil
	})
	return last
}

// inspect returns the commands that show what became of a container.
func inspect(container string) []string {
	return []string{
		"crictl ps -a --name " + container,
		"crictl logs $(crictl ps -a -q --latest --name " + container + ")",
		kubeletLog,
	}
}

const kubeletLog = "journalctl -u kubelet -n 100 --no-pager"
