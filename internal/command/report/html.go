package report

import (
	"cmp"
	_ "embed" // for the page
	"fmt"
	"html/template"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

//go:embed page.html
var pageSource string

type page struct {
	Verdict, Class, Origin, Disclaimer string
	Findings                           []Finding
	Timeline                           timeline
	Tables                             []table
}

// timeline has a lane for each key that has a date, from the first of those to now.
type timeline struct {
	Ticks []string
	Lanes []lane
}

type lane struct {
	Key, Role string
	Bars      []bar
}

// bar is a span of time, in percent of the timeline.
type bar struct {
	Class, Title string
	Left, Width  float64
}

// WriteHTML writes the report as one page, which has no script and loads nothing.
func (r *Report) WriteHTML(w io.Writer) error {
	t, err := template.New("page").Funcs(template.FuncMap{"safe": text.Safe, "controls": describeControls}).Parse(pageSource)
	if err != nil {
		return err
	}
	return t.Execute(w, page{
		Verdict: r.verdict(), Class: strings.Fields(strings.ToLower(r.verdict()))[0], Origin: r.origin(), Disclaimer: disclaimer,
		Findings: r.Findings, Timeline: r.timeline(), Tables: r.tables(),
	})
}

func (r *Report) timeline() (t timeline) {
	start := r.Generated
	for _, k := range r.Keys {
		if first := cmp.Or(k.Added, k.Since); !first.IsZero() && first.Before(start) {
			start = first
		}
	}
	length := max(r.Generated.Sub(start), time.Second)
	percent := func(at time.Time) float64 { return min(100, 100*float64(at.Sub(start))/float64(length)) }
	for _, k := range r.Keys {
		l := lane{Key: k.Key, Role: string(k.Role)}
		add := func(class string, from, until time.Time) {
			until = cmp.Or(until, r.Generated)
			if !from.IsZero() {
				title := fmt.Sprintf("%s from %s to %s", class, when(from), when(until))
				l.Bars = append(l.Bars, bar{class, title, percent(from), max(0, percent(until)-percent(from))})
			}
		}
		for i, m := range k.milestones {
			if span, begins := spans[m.Kind]; begins {
				add(span.class, m.Time, firstOf(k.milestones[i+1:], span.endedBy))
			}
		}
		if k.Added.IsZero() && (k.Role == Writes || k.Role == Reads) {
			add(string(k.Role), k.Since, time.Time{})
		}
		if len(l.Bars) > 0 {
			t.Lanes = append(t.Lanes, l)
		}
	}
	layout := time.DateOnly
	if length < 4*24*time.Hour {
		layout = "Jan 2 15:04:05"
	}
	for i := range time.Duration(4) {
		t.Ticks = append(t.Ticks, start.Add(length/3*i).UTC().Format(layout))
	}
	return t
}

// spans are the bars that milestones begin.
var spans = map[statedir.MilestoneKind]struct {
	class   string
	endedBy []statedir.MilestoneKind
}{
	statedir.KeyAdded:    {"reads", []statedir.MilestoneKind{statedir.KeyRetired}},
	statedir.KeyPromoted: {"writes", []statedir.MilestoneKind{statedir.KeyDemoted}},
	statedir.KeyRetired:  {"archived", []statedir.MilestoneKind{statedir.KeyAdded, statedir.KeyDestroyed}},
}

// firstOf returns the time of the first milestone of one of the kinds, or the zero time.
func firstOf(milestones []statedir.Milestone, kinds []statedir.MilestoneKind) time.Time {
	for _, m := range milestones {
		if slices.Contains(kinds, m.Kind) {
			return m.Time
		}
	}
	return time.Time{}
}
