package assess

import (
	"cmp"
	"time"

	"github.com/prometheus/common/model"

	"github.com/keyturn-project/keyturn/internal/rotation"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// Schedule is rotation.Schedule, to be put into words.
type Schedule rotation.Schedule

func (s *Schedule) status() *status.Schedule {
	if s == nil {
		return nil
	}
	out := &status.Schedule{Every: model.Duration(s.Policy.Every).String(), Window: s.Policy.Window.String()}
	if d := s.Decision; d != nil {
		out.Last, out.Due = d.Rotated, d.Due
		out.Next = d.Next.UTC().Truncate(time.Second)
		if obstacle := cmp.Or(s.Failure, d.Waiting, d.Broken); obstacle != nil {
			out.HeldBy, out.Hint = fault.Split(obstacle)
		}
	}
	return out
}

func (s *Schedule) fresh() status.Finding {
	d := s.Decision
	switch {
	case d == nil || d.Due.IsZero():
		return status.Unknown.Finds("NoKey", "no write key is published")
	case d.Overdue && (!d.Start || s.Failure != nil):
		c := status.False.Finds("RotationOverdue", "a rotation is overdue")
		if shown := s.status(); shown.HeldBy != "" {
			c.Message, c.Hint = c.Message+": "+shown.HeldBy, shown.Hint
		}
		return c
	case d.Broken != nil:
		return status.False.Finds("ScheduleBroken", "the schedule cannot work: %w", d.Broken)
	}
	return status.True.Finds("OnSchedule", "no rotation is overdue")
}
