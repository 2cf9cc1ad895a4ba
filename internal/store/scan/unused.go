package scan

import (
	"slices"

	"github.com/keyturn-project/keyturn/internal/config"
)

// Unused returns a row with no objects for each key that a rule of shape lists
// and that nothing under the rule is stored under. Its Resource is the rule's
// pattern. The answer holds only for rules whose resources were all scanned.
func (r *Result) Unused(shape config.Shape) []Usage {
	var unused []Usage
	for _, pattern := range config.Patterns(shape) {
		for _, key := range shape.Rules[pattern] {
			row := Usage{Resource: pattern, Key: key.Named()}
			used := slices.ContainsFunc(r.Usage, func(u Usage) bool {
				if u.Resource == "" { // might be under any rule
					return u.Key == row.Key && u.Key != config.Plaintext
				}
				rule, _ := config.Match(shape.Rules, u.Resource)
				return u.Key == row.Key && rule == pattern
			})
			if !used && !slices.Contains(unused, row) {
				unused = append(unused, row)
			}
		}
	}
	return unused
}
