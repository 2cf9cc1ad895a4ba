package reloader

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/kmsplugin/kmsclient"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/text"
	"github.com/keyturn-project/keyturn/kms"
)

const (
	healthPollInterval = 100 * time.Millisecond
	minHealthTimeout   = 10 * time.Second
)

// UnhealthyError reports KMS providers that do not work.
type UnhealthyError struct {
	// Providers holds the last check of each provider that failed.
	Providers []kms.Health
}

func (e *UnhealthyError) Error() string {
	faults := make([]string, len(e.Providers))
	for i, h := range e.Providers {
		faults[i] = fmt.Sprintf("KMS provider %s is not healthy: %v", text.Safe(h.Provider), h.Err)
	}
	return fault.Errorf("%s", strings.Join(faults, "; ")).
		WithHint("check that the plugin is running on that endpoint, and that it may both encrypt and decrypt").Error()
}

// Unwrap returns the providers' errors.
func (e *UnhealthyError) Unwrap() []error {
	errs := make([]error, len(e.Providers))
	for i, h := range e.Providers {
		errs[i] = h.Err
	}
	return errs
}

// load returns an open set for a step, with the checks that found it healthy.
// A set that was loaded before its plugin came up is loaded again.
func (r *Reloader) load(ctx context.Context, step Step) (*kms.Set, []kms.Health, error) {
	deadline := time.Now().Add(r.healthTimeout(step.Config))
	for {
		set, err := kms.Load(ctx, step.Config)
		if err != nil || step.SkipHealth {
			return set, nil, err
		}
		health := pollHealth(ctx, set, deadline)
		failed := failures(health)
		if len(failed) == 0 {
			return set, health, nil
		}
		set.Close()
		if !sleep(ctx, healthPollInterval) {
			return nil, nil, ctx.Err()
		}
		if time.Now().After(deadline) || anyFragile(failed) {
			return nil, nil, &UnhealthyError{Providers: failed}
		}
	}
}

// pollHealth checks a set until it is healthy, only a new load can help, or
// time is up. It returns the last check.
func pollHealth(ctx context.Context, set *kms.Set, deadline time.Time) []kms.Health {
	var only []string // those that failed, so as to leave the others in peace
	for {
		health := set.Check(ctx, only...)
		failed := failures(health)
		if len(failed) == 0 && only != nil {
			only = nil // the others' results have aged
			continue
		}
		if pluginsWork(health) || anyFragile(failed) || time.Now().After(deadline) || !sleep(ctx, healthPollInterval) {
			return health
		}
		only = only[:0]
		for _, h := range failed {
			only = append(only, h.Provider)
		}
	}
}

func (r *Reloader) healthTimeout(cfg *kms.Config) time.Duration {
	if r.config.HealthTimeout > 0 {
		return r.config.HealthTimeout
	}
	var sum time.Duration
	for _, entry := range (*config.File)(cfg).KMSEntries() {
		sum += entry.KMS.Timeout
		if entry.Key.Provider == config.KMSv1 {
			sum += entry.KMS.Timeout
		}
	}
	return max(2*sum, minHealthTimeout)
}

func failures(health []kms.Health) []kms.Health {
	return slices.DeleteFunc(slices.Clone(health), func(h kms.Health) bool { return h.Err == nil })
}

// pluginsWork reports whether the plugins work, whatever the state of the set.
func pluginsWork(health []kms.Health) bool {
	return !slices.ContainsFunc(health, func(h kms.Health) bool { return h.Err != nil && !errors.Is(h.Err, kms.ErrStale) })
}

// anyFragile reports whether checking again would harm a plugin.
func anyFragile(health []kms.Health) bool {
	return slices.ContainsFunc(health, func(h kms.Health) bool { return kmsclient.IsFragile(h.Err) })
}

// sleep returns false if ctx ends before d has passed.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return ctx.Err() == nil
	}
}
