package control

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/keyturn-project/keyturn/internal/status"
)

// Goal is how far the source has to have come, on every member.
type Goal string

// The goals.
const (
	Published Goal = "published"
	Live      Goal = "live"
	Rewritten Goal = "rewritten"
)

const pollInterval = 100 * time.Millisecond

// Wait returns the daemon's status once the source that is on disk has reached
// goal. It fails at once if that source is refused, and otherwise when ctx ends.
func (c *Client) Wait(ctx context.Context, goal Goal) (status.Status, error) {
	var pending error
	var nextScan time.Time
	return c.Follow(ctx, func(r Report) (error, error) {
		switch {
		case goal == Live && !r.HasServer:
			return nil, UnknownError{errors.New("the daemon cannot tell what is live\n  hint: give it --kubeconfig, or use --for=published")}
		case goal == Rewritten && !r.HasEtcd:
			return nil, UnknownError{errors.New("the daemon cannot tell what is stored\n  hint: give it the etcd flags")}
		case goal != Rewritten:
			return r.Short(goal), nil
		case time.Now().Before(nextScan):
			return pending, nil
		}
		began := time.Now()
		stale, err := c.Stale(ctx)
		nextScan = time.Now().Add(max(time.Second, 10*time.Since(began)))
		switch {
		case err != nil:
			pending = err
		case stale.Cause != nil && r.Status.Phase == status.Waiting:
			pending = fmt.Errorf("%s; %w", stale.Cause.Message, &r.Status.Cause)
		case stale.Cause != nil:
			pending = stale.Cause
		case stale.SourceHash != r.OnDisk:
			pending = errUnread
		default:
			pending = nil
		}
		return pending, nil
	})
}

var errUnread = errors.New("the daemon has not finished looking at the source")

// Follow polls until check finds nothing pending, or fails. check sees only
// reports about the source that is on disk. When ctx ends, the error has the
// last thing that was pending. A daemon that is away may be restarting, and is waited for.
func (c *Client) Follow(ctx context.Context, check func(Report) (pending, failure error)) (status.Status, error) {
	var last status.Status
	pending := error(UnknownError{errors.New("the daemon did not answer")})
	for {
		r, now := c.Report(ctx)
		if now == nil {
			switch last = r.Status; {
			case r.Status.SourceHash != r.OnDisk || r.Status.Phase == status.Starting:
				now = errUnread
			case r.Status.Phase == status.Refused:
				return last, fmt.Errorf("refused: %w", &r.Status.Cause)
			default:
				var err error
				if now, err = check(r); err != nil || now == nil {
					return last, err
				}
			}
		}
		if ctx.Err() == nil { // or else now is only about the deadline
			pending = now
		}
		select {
		case <-time.After(pollInterval):
		case <-ctx.Done():
			if errors.Is(ctx.Err(), context.DeadlineExceeded) {
				return last, fmt.Errorf("timed out: %w", pending)
			}
			return last, fmt.Errorf("interrupted: %w", pending)
		}
	}
}

// Short says how the cluster falls short of Published or Live, or returns nil.
func (r Report) Short(goal Goal) error {
	s := r.Status
	if s.PublishedHash != s.SourceHash || goal == Live && s.LiveEvidence == "" {
		return &s.Cause
	}
	if r.HasEtcd && len(s.Members) == 0 {
		return errors.New("the ledger has not been read, so nothing is known of other members")
	}
	var lacking []string
	var behind error
	for _, m := range s.Members {
		switch {
		case m.Name == s.Member:
		case m.SourceHash != s.SourceHash && !m.SameKeys:
			lacking = append(lacking, m.Name)
		case !m.SameKeys || m.PublishedHash != m.SourceHash || goal == Live && m.LiveHash != m.PublishedHash:
			why := m.Trouble
			if why == "" {
				why = fmt.Sprintf("its status is %s (%s)", m.Phase, m.Reason)
			}
			behind = fmt.Errorf("the source is not %s on member %q: %s", goal, m.Name, why)
		}
	}
	if len(lacking) > 0 {
		return fmt.Errorf("these machines still need the source: %s", strings.Join(lacking, ", "))
	}
	return behind
}
