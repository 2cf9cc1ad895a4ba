package rotation

import (
	"errors"
	"strings"
	"time"
	_ "time/tzdata" // for CRON_TZ, as the image has no zone files

	cron "github.com/netresearch/go-cron"
)

// Policy is the --rotate flags. The zero Every means no schedule.
type Policy struct {
	Every  time.Duration
	Window Window
	// Keep is how many previous keys stay readable.
	Keep int
}

// Window is the minutes in which a rotation may start. The zero Window is always
// open. It is a pflag.Value.
type Window struct {
	spec    string
	minutes cron.Schedule
}

// Set reads the five fields of a crontab, in UTC unless "CRON_TZ=ZONE" comes first.
func (w *Window) Set(spec string) error {
	fields := strings.Fields(spec)
	switch len(fields) {
	case 0:
		*w = Window{}
		return nil
	case 1: // most likely, the shell has split them
		return errors.New(`write minute, hour, day, month and weekday in quotes, as in "* 2-4 * * SAT"`)
	}
	spec = strings.Join(fields, " ")
	// As in a crontab, a day and a weekday that are both given open the window on either.
	minutes, err := cron.MustNewParser(cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow | cron.DowOrDom).Parse(spec)
	if err != nil {
		return err
	}
	if minutes.Next(time.Unix(0, 0).UTC()).IsZero() {
		return errors.New("there is no such day")
	}
	*w = Window{spec, minutes}
	return nil
}

func (w Window) String() string { return w.spec }

// Type names the value in help.
func (Window) Type() string { return "cron" }

// IsOpen reports whether the window is open at t.
func (w Window) IsOpen(t time.Time) bool { return !w.opening(t).After(t) }

// opening returns t if the window is open then, and otherwise when it next opens.
func (w Window) opening(t time.Time) time.Time {
	if w.minutes == nil {
		return t
	}
	// A schedule with no zone takes that of its argument.
	return later(t, w.minutes.Next(t.UTC().Truncate(time.Minute).Add(-time.Second)))
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}
