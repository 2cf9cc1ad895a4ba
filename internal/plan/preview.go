package plan

import (
	"slices"

	"github.com/keyturn-project/keyturn/internal/status"
)

// RewriteStep is the step that publishes nothing.
var RewriteStep = status.Step{Kind: status.RewriteStep, Summary: "move stored objects to the write key"}

// WithRewrite returns steps with a rewrite among them, even if no key is dropped.
func WithRewrite(steps []status.Step) []status.Step {
	return appendNew(slices.Clone(steps), RewriteStep)
}

// Route returns the steps that lead from the published file to the source,
// supposing that everything they wait for comes about. It stops short at an
// obstacle that only another source can remove. A reused name is one, unless the
// caller knows it to be a repair, and is Supposing(FreeNames).
func Route(in Input) (steps []status.Step, obstacle *status.Cause) {
	several := len(in.Peers)+len(in.Strangers) > 0
	in = Input{
		Source: in.Source, Published: in.Published, Overwritten: in.Overwritten, Archived: in.Archived,
		Self: Member{Name: in.Self.Name}, Trials: in.Trials, Offline: true, Approved: in.Approved,
	}.Supposing(Encryption | Scan | EndpointTrial | (in.supposed & FreeNames))
	if several {
		in.Peers = []Member{{Name: in.Self.Name + "'s peer"}} // runs nothing, so it holds up nothing
	}
	const longest = 10 // mend, three for a repair, move, two for a detour, stage, promote, retire
	for range longest {
		d := Next(in)
		if d.Step == nil {
			return steps, d.Wait
		}
		if d.Step.Kind == status.RetireStep {
			steps = append(steps, RewriteStep)
		}
		steps = append(steps, status.Step{Kind: d.Step.Kind, Summary: d.Step.Summary})
		in.Published, in.Overwritten = d.Step.File, nil
	}
	return steps, nil
}
