// Package hooks runs the operator's own commands and requests around each step.
// A hook is told hashes and key names, never a secret.
package hooks

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/klog/v2"

	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// Point is a moment at which hooks run.
type Point string

// The points, spelt as in the hooks file.
const (
	// PreRetire comes before PreSwap, for a step that drops a key.
	PreRetire Point = "preRetire"
	// PreSwap comes before a step is published, and can veto it.
	PreSwap Point = "preSwap"
	// PostSwap comes after a step is published.
	PostSwap Point = "postSwap"
	// TurnKey has a KMS make a new key, for a scheduled rotation.
	TurnKey Point = "turnKey"
)

// Hooks is a loaded hooks file. It is safe for concurrent use, and a nil *Hooks
// has no hooks.
type Hooks struct {
	at        map[Point][]hook
	runs      *prometheus.CounterVec
	fallbacks prometheus.Counter
}

type hook struct {
	label   string // for messages
	timeout time.Duration
	action  action
}

type action interface {
	// run returns soon after ctx ends. Its error is safe to show.
	run(ctx context.Context, facts []fact) error
}

func newHooks() *Hooks {
	return &Hooks{
		at: map[Point][]hook{},
		runs: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "keyturn_hook_runs_total", Help: "Hooks that have run, by point and result.",
		}, []string{"hook", "result"}),
		fallbacks: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "keyturn_hook_http_fallbacks_total", Help: "HTTPS hooks that were sent again over plain HTTP.",
		}),
	}
}

func (h *Hooks) add(point Point, hook hook) {
	h.at[point] = append(h.at[point], hook)
	// An alert on an increase misses the first failure of a series that starts at 1.
	h.runs.WithLabelValues(string(point), "success")
	h.runs.WithLabelValues(string(point), "failure")
}

// Has reports whether any hook runs at point.
func (h *Hooks) Has(point Point) bool { return h != nil && len(h.at[point]) > 0 }

// Collectors returns the hooks' metrics, for the caller to register.
func (h *Hooks) Collectors() []prometheus.Collector {
	if h == nil {
		return nil
	}
	return []prometheus.Collector{h.runs, h.fallbacks}
}

// Run runs the hooks of point in order, and stops at the first that fails. Its
// error is short and holds no key, so it may be logged and shown in status. If
// ctx ends first, the error wraps ctx's, and no failure is counted.
func (h *Hooks) Run(ctx context.Context, point Point, event Event) error {
	if !h.Has(point) {
		return nil
	}
	facts := event.facts(point)
	for _, hook := range h.at[point] {
		start := time.Now()
		err := hook.run(ctx, facts)
		switch {
		case err != nil && ctx.Err() != nil:
			return fmt.Errorf("%s hook %s was interrupted: %w", point, hook.label, ctx.Err())
		case err != nil:
			h.runs.WithLabelValues(string(point), "failure").Inc()
			return fmt.Errorf("%s hook %s failed: %w", point, hook.label, err)
		}
		h.runs.WithLabelValues(string(point), "success").Inc()
		klog.FromContext(ctx).Info("Ran a hook", "point", point, "hook", hook.label, "step", event.Step, "duration", time.Since(start))
	}
	return nil
}

func (h hook) run(ctx context.Context, facts []fact) error {
	ctx, cancel := context.WithTimeout(ctx, h.timeout)
	defer cancel()
	err := h.action.run(ctx, facts)
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		// The cause is not wrapped, lest callers take it for their own deadline.
		return fault.Errorf("timed out after %s: %s", h.timeout, err.Error()).WithHint("find out what it waits for, or raise its timeout")
	}
	return err
}
