package rotate

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/keyturn-project/keyturn/internal/control"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/text"
)

// keyIDLag is how long after a KMS has turned its key a write under the previous
// key ID can reach etcd: kube-apiserver's three minutes, and one in flight.
const keyIDLag = 4 * time.Minute

// Follow returns when the rotation is complete on every member. It calls show
// with each status, and with what the rotation is waiting for.
func (r *Rotation) Follow(ctx context.Context, show func(s status.Status, pending error)) error {
	if len(r.Daemon.Status.Members) > 1 && len(r.KMS) > 0 {
		// A rewrite shows which key ID one server has picked up, and the ledger
		// says nothing of the others'. Only time does, so rewrite again after it.
		if err := r.follow(ctx, time.Now().Add(keyIDLag), show); err != nil {
			return err
		}
		if err := r.daemon.AskRewrite(ctx, r.SourceHash); err != nil {
			return err
		}
	}
	return r.follow(ctx, time.Time{}, show)
}

func (r *Rotation) follow(ctx context.Context, notBefore time.Time, show func(status.Status, error)) error {
	goal := control.Published
	if r.Daemon.HasServer {
		goal = control.Live
	}
	_, err := control.Follow(ctx, r.daemon, func(report control.Report) (pending, failure error) {
		s := report.Status
		switch {
		case s.SourceHash != r.SourceHash:
			return nil, fmt.Errorf("the source was changed to %s during the rotation, and the daemon is following that", text.ShortHash(s.SourceHash))
		case s.Reason == status.ApprovalNeeded && !report.HasEtcd:
			failure = &s.Cause // only the operator can finish it
		case s.Phase != status.InSync:
			pending = &s.Cause
		case report.RewriteFor == r.SourceHash:
			pending = errors.New("the daemon is starting the rewrite")
		default:
			if pending = report.Short(goal); pending == nil && time.Now().Before(notBefore) {
				pending = fmt.Errorf("other API servers may write under the previous KMS key ID until %s; what they write is then moved too",
					notBefore.Format(time.TimeOnly))
			}
		}
		r.Steps = s.Steps
		show(s, pending)
		return pending, failure
	})
	return err
}
