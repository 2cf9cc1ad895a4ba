package hooks

import (
	"context"
	"time"
)

type sleepAction struct {
	// Seconds is a float, or the decoder would take 0.5 for 0.
	Seconds float64 `yaml:"seconds"`
}

const maxSleep = 24 * time.Hour

func (a *sleepAction) duration() time.Duration {
	return time.Duration(a.Seconds * float64(time.Second))
}

func (a *sleepAction) validate(timeout time.Duration) error {
	if inRange := a.Seconds >= 0 && a.Seconds <= maxSleep.Seconds(); !inRange {
		return hinted("sleep.seconds: the value is out of range", "write a number from 0 to 86400")
	}
	if timeout <= a.duration() {
		return hinted("timeout: the sleep would always time out", "leave the timeout out")
	}
	return nil
}

func (a *sleepAction) run(ctx context.Context, _ []fact) error {
	select {
	case <-time.After(a.duration()):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
