package plan

import (
	"cmp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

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
	// StillOverwritten means that the file carries on someone else's unapproved
	// plaintext, so what they overwrote must not be forgotten yet.
	StillOverwritten bool
	first            bool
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

// Compare returns what changes from one config to another.
func Compare(from, to config.Shape) Changes {
	var added, promoted, dropped []keyUse
	for _, pattern := range config.Patterns(from, to) {
		added, dropped = append(added, lacking(from, pattern, to.Keys(pattern))...), append(dropped, lacking(to, pattern, from.Keys(pattern))...)
		if key := to.WriteKey(pattern); key != from.WriteKey(pattern) {
			promoted = append(promoted, keyUse{pattern, key})
		}
	}
	return changes(from, added, promoted, dropped)
}

// lacking returns those of keys that shape does not read.
func lacking(shape config.Shape, pattern string, keys []config.Key) []keyUse {
	var uses []keyUse
	for _, key := range without(keys, shape.Keys(pattern)) {
		uses = append(uses, keyUse{pattern, key})
	}
	return uses
}

func (p planner) step(f *config.File) *Step {
	next := f.Shape()
	promoted, dropped := p.promoted(next), p.dropped(next)
	step := &Step{File: f, Kind: status.PublishStep, first: p.Published == nil, Reserve: p.Published == nil || len(promoted)+len(dropped) > 0}
	step.StillOverwritten = len(p.Overwritten) > 0 && len(p.exposedBy(next)) > 0
	var added []keyUse
	if p.Published == nil {
		for _, pattern := range p.patterns {
			for _, key := range next.Rules[pattern] {
				added = append(added, keyUse{pattern, key})
			}
		}
		// Say nothing of the resources that have no rule of their own.
		step.Changes = changes(config.Shape{}, added, slices.DeleteFunc(promoted, func(s keyUse) bool { return next.Rules[s.pattern] == nil }), nil)
		return step
	}
	for _, pattern := range p.patterns {
		added = append(added, lacking(p.Published.Shape(), pattern, next.Keys(pattern))...)
	}
	step.Changes = changes(p.Published.Shape(), added, promoted, dropped)
	switch {
	case len(step.Dropped) > 0:
		step.Kind = status.RetireStep
	case len(step.Promoted) > 0:
		step.Kind = status.PromoteStep
	case len(step.Added) > 0:
		step.Kind = status.StageStep
	}
	return step
}

func changes(from config.Shape, added, promoted, dropped []keyUse) Changes {
	namesake := func(s keyUse, among []keyUse) bool {
		return s.key.Provider.IsKMS() && slices.ContainsFunc(among, func(o keyUse) bool { return o.pattern == s.pattern && o.key.Named() == s.key.Named() })
	}
	moved := slices.DeleteFunc(slices.Clone(added), func(s keyUse) bool { return !namesake(s, dropped) })
	isMoved := func(s keyUse) bool { return namesake(s, moved) }
	added, dropped = slices.DeleteFunc(added, isMoved), slices.DeleteFunc(dropped, isMoved)
	promoted = slices.DeleteFunc(promoted, func(s keyUse) bool { return namesake(s, []keyUse{{s.pattern, from.WriteKey(s.pattern)}}) })

	c := Changes{Added: names(added), Promoted: names(promoted), Dropped: names(dropped), Moved: names(moved)}
	var parts []string
	readers := slices.DeleteFunc(added, sets.New(promoted...).Has)
	say := func(verb string, uses []keyUse) {
		if len(uses) > 0 {
			parts = append(parts, verb+" "+describe(uses))
		}
	}
	say("write", promoted)
	say("read", readers)
	say("drop", dropped)
	say("use the new endpoint of", moved)
	c.Summary = cmp.Or(strings.Join(parts, "; "), "the same keys, in a new file")
	return c
}

func names(uses []keyUse) []string {
	var list []string
	for _, s := range uses {
		list = append(list, s.key.String())
	}
	return appendNew([]string{}, list...)
}
