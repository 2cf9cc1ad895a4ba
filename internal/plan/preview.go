package plan

import (
	"slices"

	"github.com/keyturn-project/keyturn/internal/status"
)

var rewriteStep = status.Step{Kind: status.RewriteStep, Summary: "move stored objects to the write key"}

// Preview returns the steps of Route. With rewrite true there is a rewrite among
// them even if no key is dropped.
func Preview(in Input, rewrite bool) []status.Step {
	steps, obstacle := Route(in)
	if rewrite && obstacle == nil && !slices.Contains(steps, rewriteStep) {
		steps = append(steps, rewriteStep)
	}
	return steps
}

// Route returns the steps that lead from the published file to the source,
// supposing that everything they wait for comes about. It stops short at an
// obstacle that only another source can remove.
func Route(in Input) (steps []status.Step, obstacle *status.Cause) {
	several := len(in.Peers)+len(in.Strangers) > 0
	in = Input{
		Source: in.Source, Published: in.Published, Displaced: in.Displaced, Archived: in.Archived,
		Self: Member{Name: in.Self.Name}, Trials: in.Trials, Offline: true, Approved: status.Allowances,
	}
	if several {
		in.Peers = []Member{{Name: in.Self.Name + "'s peer"}} // runs nothing, so it holds up nothing
	}
	const longest = 5 // mend, move, stage, promote, retire
	for range longest {
		d := Next(in)
		if d.Step == nil {
			return steps, d.Wait
		}
		if d.Step.Kind == status.RetireStep {
			steps = append(steps, rewriteStep)
		}
		steps = append(steps, status.Step{Kind: d.Step.Kind, Summary: d.Step.Summary})
		in.Published, in.Displaced = d.Step.File, nil
	}
	return steps, nil
}
