package assess

import (
	"errors"

	"github.com/keyturn-project/keyturn/internal/status"
)

// Conceal returns a cause, which may be nil, as a ConfigMap or an Event may have
// it. A hook's output could hold anything, and must stay out of etcd and its backups.
func (s Snapshot) Conceal(cause *status.Cause) *status.Cause {
	if cause != nil && cause.Reason == status.HookFailed {
		return s.hookFailed()
	}
	return cause
}

func (s Snapshot) hookFailed() *status.Cause {
	return status.Waiting.Because(status.HookFailed, `a hook has failed; "keyturn status" on %s says how`, s.Member).WithHint("it will be tried again")
}

// ForCluster is Status with every hook's output concealed.
func ForCluster(s Snapshot) status.Status {
	s.Snapshot = new(*s.Snapshot)
	s.Failure = s.Conceal(s.Failure)
	if s.PostSwap != nil {
		s.PostSwap = &s.hookFailed().Message
	}
	if s.Schedule != nil {
		if cause, ok := errors.AsType[*status.Cause](s.Schedule.Failure); ok && cause.Reason == status.HookFailed {
			s.Schedule = new(*s.Schedule)
			s.Schedule.Failure = s.hookFailed()
		}
	}
	return Status(s)
}
