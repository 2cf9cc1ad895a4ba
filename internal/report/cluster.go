package report

import (
	"errors"

	"github.com/keyturn-project/keyturn/internal/status"
)

// ForCluster is Status for a ConfigMap or an Event. A hook's output could hold
// anything, and must stay out of etcd and its backups.
func ForCluster(s Snapshot) status.Status {
	failed := status.Waiting.Because(status.HookFailed, `a hook has failed; "keyturn status" on %s says how`, s.Member)
	if s.Failure != nil && s.Failure.Reason == status.HookFailed {
		s.Snapshot = new(*s.Snapshot)
		s.Failure = failed
	}
	if s.PostSwap != nil {
		s.PostSwap = &failed.Message
	}
	if s.Schedule != nil {
		if cause, ok := errors.AsType[*status.Cause](s.Schedule.Failure); ok && cause.Reason == status.HookFailed {
			s.Schedule = new(*s.Schedule)
			s.Schedule.Failure = failed
		}
	}
	return Status(s)
}
