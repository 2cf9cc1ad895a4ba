package plan

import (
	"slices"
	"testing"
)

// RuleCount is how many rules the planner has.
var RuleCount = len(rules)

// WithoutRule takes one of them out until the test ends.
func WithoutRule(t *testing.T, i int) {
	all := rules
	rules = slices.Delete(slices.Clone(all), i, i+1)
	t.Cleanup(func() { rules = all })
}

// Planted names the predicate whose bug is on, in a copy of the package that has them.
var Planted string
