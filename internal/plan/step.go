package plan

import (
	"slices"
	"strings"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/status"
)

// Step is a file to publish.
type Step struct {
	File *config.File
	Kind status.StepKind
	Changes
	// Reserve is false only for a step that adds readers and changes nothing
	// else. Any other must be reserved in the ledger that it was planned on.
	Reserve bool
}

// Changes name the keys that one config adds to, promotes in and drops from another.
type Changes struct {
	Added    []string `json:"added"`
	Promoted []string `json:"promoted"`
	Dropped  []string `json:"dropped"`
	// Summary says the same in a line.
	Summary string `json:"-"`
}

// Diff compares the source with the published file.
func Diff(in Input) Changes { return newPlanner(in).step(in.Source).Changes }

// Compare is Diff for a published file of which only the shape is at hand.
func Compare(from, to config.Shape) Changes {
	var added, promoted, dropped []slot
	for _, class := range config.Patterns(from, to) {
		added, dropped = append(added, lacking(from, class, to.Keys(class))...), append(dropped, lacking(to, class, from.Keys(class))...)
		if key := to.WriteKey(class); key != from.WriteKey(class) {
			promoted = append(promoted, slot{class, key})
		}
	}
	return changes(added, promoted, dropped)
}

// lacking returns those of keys that shape does not read.
func lacking(shape config.Shape, class string, keys []config.Key) []slot {
	var slots []slot
	for _, key := range keys {
		if !shape.Reads(class, key) {
			slots = append(slots, slot{class, key})
		}
	}
	return slots
}

func (p planner) step(f *config.File) *Step {
	next := f.Shape()
	var added []slot
	for _, class := range p.classes {
		for _, key := range next.Keys(class) {
			if p.Published == nil || !p.Published.Shape().Reads(class, key) {
				added = append(added, slot{class, key})
			}
		}
	}
	promoted, dropped := p.promoted(next), p.dropped(next)
	step := &Step{File: f, Kind: status.PublishStep, Reserve: p.Published == nil || len(promoted)+len(dropped) > 0}
	switch {
	case p.Published == nil:
		// Say nothing of the resources that no rule covers.
		unlisted := func(s slot) bool { _, listed := config.Match(next.Rules, s.class); return !listed }
		added, promoted = slices.DeleteFunc(added, unlisted), slices.DeleteFunc(promoted, unlisted)
	case len(dropped) > 0:
		step.Kind = status.RetireStep
	case len(promoted) > 0:
		step.Kind = status.PromoteStep
	case len(added) > 0:
		step.Kind = status.StageStep
	}
	step.Changes = changes(added, promoted, dropped)
	return step
}

func changes(added, promoted, dropped []slot) Changes {
	c := Changes{Added: names(added), Promoted: names(promoted), Dropped: names(dropped)}
	var parts []string
	readers := slices.DeleteFunc(added, func(s slot) bool { return slices.Contains(promoted, s) })
	for i, slots := range [][]slot{promoted, readers, dropped} {
		if len(slots) > 0 {
			parts = append(parts, []string{"write ", "read ", "drop "}[i]+describe(slots))
		}
	}
	if c.Summary = strings.Join(parts, "; "); c.Summary == "" {
		c.Summary = "the same keys, in a new file"
	}
	return c
}

func names(slots []slot) []string {
	list := []string{}
	for _, s := range slots {
		list = appendNew(list, s.key.String())
	}
	return list
}

// Preview returns the steps that lead from the published file to the source,
// supposing that everything they wait for comes about. It stops short at a
// refusal. With rewrite false, it lists a rewrite only before a key is dropped.
func Preview(in Input, rewrite bool) []status.Step {
	rewriteStep := status.Step{Kind: status.RewriteStep, Summary: "move stored objects to the write key"}
	var steps []status.Step
	several := len(in.Peers)+len(in.Strangers) > 0
	in = Input{
		Source: in.Source, Published: in.Published, Displaced: in.Displaced, Archived: in.Archived,
		Self: Member{Name: in.Self.Name}, Trials: in.Trials, Offline: true, Approved: status.Allowances,
	}
	if several {
		in.Peers = []Member{{Name: in.Self.Name + "'s peer"}} // runs nothing, so it holds up nothing
	}
	for range 8 {
		step := Next(in).Step
		if step == nil {
			break
		}
		if step.Kind == status.RetireStep && len(step.Added) == 0 {
			steps, rewrite = append(steps, rewriteStep), false
		}
		steps = append(steps, status.Step{Kind: step.Kind, Summary: step.Summary})
		in.Published, in.Displaced = step.File, nil
	}
	if rewrite {
		steps = append(steps, rewriteStep)
	}
	return steps
}
