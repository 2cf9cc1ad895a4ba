package main

import (
	"context"
	"errors"
	"time"

	"github.com/prometheus/common/model"
	"github.com/spf13/cobra"
)

// age is a duration flag that also takes days, as in "90d".
type age time.Duration

func (a *age) Type() string { return "age" }

func (a *age) String() string {
	if *a == 0 {
		return ""
	}
	return time.Duration(*a).String()
}

func (a *age) Set(s string) error {
	d, err := model.ParseDuration(s)
	if err != nil || d == 0 {
		return errors.New(`must be a time such as "90d", "12h" or "1h30m"`)
	}
	*a = age(d)
	return nil
}

// positiveDuration is a duration flag that must be above zero.
type positiveDuration time.Duration

func (t *positiveDuration) Type() string   { return "duration" }
func (t *positiveDuration) String() string { return time.Duration(*t).String() }

func (t *positiveDuration) Set(s string) error {
	d, err := time.ParseDuration(s)
	if err != nil || d <= 0 {
		return errors.New(`must be positive, and have a unit, as in "30s" or "5m"`)
	}
	*t = positiveDuration(d)
	return nil
}

func addTimeoutFlag(cmd *cobra.Command, target *time.Duration, name string, value time.Duration, usage string) {
	*target = value
	cmd.Flags().Var((*positiveDuration)(target), name, usage)
}

// withOptionalTimeout is context.WithTimeout, except that 0 means no limit.
func withOptionalTimeout(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	if timeout <= 0 {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, timeout)
}
