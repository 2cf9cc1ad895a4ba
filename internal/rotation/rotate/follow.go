package rotate

import (
	"context"
	"errors"
	"fmt"

	"github.com/keyturn-project/keyturn/internal/daemon/control"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// Follow returns when the rotation is complete on every member. It calls show
// with each status, and with what the rotation is waiting for.
func (r *Rotation) Follow(ctx context.Context, show func(s status.Status, pending error)) error {
	goal := control.Published
	if r.Daemon.HasServer {
		goal = control.Live
	}
	_, err := control.Follow(ctx, r.daemon, func(report control.Report) (pending, failure error) {
		report = report.ButForLeftovers()
		s := report.Status
		unfinished := r.own.Is(report.Rotations.Current)
		switch {
		case r.own == nil && s.SourceHash != r.SourceHash, unfinished && s.Rotation != nil && !s.Rotation.Delivered:
			return nil, fmt.Errorf("the source was changed to %s during the rotation, and the daemon is following that", text.ShortHash(s.SourceHash))
		case r.own != nil && !unfinished && !r.own.Is(report.Rotations.Last):
			return nil, errors.New("the rotation was given up before it was complete")
		case s.Reason == status.ApprovalNeeded && !report.HasEtcd:
			failure = &s.Cause // only the operator can finish it
		case s.Phase != status.InSync:
			pending = &s.Cause
		case unfinished || report.RewriteFor == s.SourceHash:
			pending = errors.New("the daemon is starting the rewrite")
		default:
			pending = report.Short(goal)
		}
		r.Steps = s.Steps
		show(s, pending)
		return pending, failure
	})
	if err != nil {
		return err
	}
	stale, _ := r.daemon.Stale(ctx) // the rotation is complete, whether or not this scan is
	r.Leftovers = stale.Leftovers
	return nil
}
