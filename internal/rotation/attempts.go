package rotation

import (
	"cmp"
	"errors"
	"time"

	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// Attempts at one rotation grow apart, since each may make a key in a KMS.
const firstRetry, lastRetry = time.Minute, time.Hour

var (
	// ErrOvertaken means that the decision to rotate no longer holds. It is no failure.
	ErrOvertaken = errors.New("the cluster has changed since the rotation was decided on")
	errGivenUp   = fault.Errorf("it was given up before its key was in use").
			WithHint("under a KMS, check that the turnKey hook changes the key ID which the plugin reports")
)

// attempts are this member's at starting one scheduled rotation.
type attempts struct {
	// due and rotated are the Decision's. When either changes, the keys have.
	due, rotated time.Time
	last         error
	pause        time.Duration
	retryAt      time.Time
}

// follow starts afresh if the decision is about other keys than the last one.
func (a *attempts) follow(d Decision) {
	if !d.Due.Equal(a.due) || !d.Rotated.Equal(a.rotated) {
		*a = attempts{due: d.Due, rotated: d.Rotated}
	}
}

// note takes in the outcome of an attempt. One that started a rotation counts as
// given up, which shows only if the rotation ends with the keys as they were.
func (a *attempts) note(err error, now time.Time) {
	a.last = cmp.Or(err, errGivenUp)
	a.pause = min(max(2*a.pause, firstRetry), lastRetry)
	a.retryAt = now.Add(a.pause)
}

// failure returns why the last attempt came to nothing, or nil. Only a hook fails
// with its rotation left under way.
func (a *attempts) failure(underWay bool) error {
	if cause, ok := errors.AsType[*status.Cause](a.last); !underWay || (ok && cause.Reason == status.HookFailed) {
		return a.last
	}
	return nil
}
