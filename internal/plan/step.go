package plan

import (
	"cmp"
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
	// Moved are KMS providers with a new endpoint. They are in no other list for that.
	Moved []string `json:"moved"`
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
	return changes(from, added, promoted, dropped)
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
	next, promoted, dropped := f.Shape(), p.promoted(f.Shape()), p.dropped(f.Shape())
	step := &Step{File: f, Kind: status.PublishStep, Reserve: p.Published == nil || len(promoted)+len(dropped) > 0}
	var added []slot
	if p.Published == nil {
		for _, class := range p.classes {
			for _, key := range next.Rules[class] {
				added = append(added, slot{class, key})
			}
		}
		// Say nothing of the resources that have no rule of their own.
		step.Changes = changes(config.Shape{}, added, slices.DeleteFunc(promoted, func(s slot) bool { return next.Rules[s.class] == nil }), nil)
		return step
	}
	for _, class := range p.classes {
		added = append(added, lacking(p.Published.Shape(), class, next.Keys(class))...)
	}
	switch step.Changes = changes(p.Published.Shape(), added, promoted, dropped); {
	case len(step.Dropped) > 0:
		step.Kind = status.RetireStep
	case len(step.Promoted) > 0:
		step.Kind = status.PromoteStep
	case len(step.Added) > 0:
		step.Kind = status.StageStep
	}
	return step
}

func changes(from config.Shape, added, promoted, dropped []slot) Changes {
	namesake := func(s slot, among []slot) bool {
		return s.key.Provider.IsKMS() && slices.ContainsFunc(among, func(o slot) bool { return o.class == s.class && o.key.Named() == s.key.Named() })
	}
	moved := slices.DeleteFunc(slices.Clone(added), func(s slot) bool { return !namesake(s, dropped) })
	isMoved := func(s slot) bool { return namesake(s, moved) }
	added, dropped = slices.DeleteFunc(added, isMoved), slices.DeleteFunc(dropped, isMoved)
	promoted = slices.DeleteFunc(promoted, func(s slot) bool { return namesake(s, []slot{{s.class, from.WriteKey(s.class)}}) })

	c := Changes{Added: names(added), Promoted: names(promoted), Dropped: names(dropped), Moved: names(moved)}
	var parts []string
	readers := slices.DeleteFunc(added, func(s slot) bool { return slices.Contains(promoted, s) })
	for i, slots := range [][]slot{promoted, readers, dropped, moved} {
		if len(slots) > 0 {
			parts = append(parts, []string{"write ", "read ", "drop ", "use the new endpoint of "}[i]+describe(slots))
		}
	}
	c.Summary = cmp.Or(strings.Join(parts, "; "), "the same keys, in a new file")
	return c
}

func names(slots []slot) []string {
	list := []string{}
	for _, s := range slots {
		list = appendNew(list, s.key.String())
	}
	return list
}
