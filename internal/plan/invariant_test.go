package plan_test

import (
	"bytes"
	"strings"
	"testing"

	"github.com/keyturn-project/keyturn/internal/plan"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

// Each scene is held up by one of the planner's rules, in their order. With that
// rule gone, the invariant has to stop the step.
func TestTheInvariantStopsWhatAMissingRuleLetsThrough(t *testing.T) {
	scenes := []struct{ script, reason, broken string }{
		{"running secrets: a b; etcd down; source secrets: b a", "EtcdUnavailable", "not every API server is known"},
		{"running secrets: a b; strangers x; source secrets: b a", "UnknownAPIServer", "not every API server is known"},
		{"on b; running secrets: b a; on a; running secrets: a b; source secrets: a", "PeerPending", `member "b" may be writing aescbc/b`},
		{"on b; running secrets: a; on a; running secrets: a b; source secrets: b a", "PeerPending", `member "b" may be running a config that cannot read aescbc/b`},
		{"running secrets: a b; stored 1 secrets b; source secrets: a", "KeyInUse", "no scan shows what is stored"},
		{"running secrets: a b; unverified; source secrets: a", "EtcdElsewhere", "a premise is not verified"},
	}
	fx.Equal(t, "scenes", len(scenes), plan.RuleCount)
	for i, c := range scenes {
		t.Run(c.script, func(t *testing.T) {
			play := func() string {
				s := newScene(t, new(bytes.Buffer))
				for line := range strings.SplitSeq(c.script+"; next", "; ") {
					command, arg, _ := strings.Cut(line, " ")
					s.do(command, arg)
				}
				fx.Equal(t, "files published", len(s.chosen[0].archived), 1)
				return s.out.String()
			}
			fx.Contains(t, play(), c.reason)
			plan.WithoutRule(t, i)
			fx.Contains(t, play(), "UnsafeStep", c.broken, "a bug in keyturn")
		})
	}
}

func TestTheInvariantReadsTheScan(t *testing.T) {
	s := newScene(t, new(bytes.Buffer))
	s.do("running", "secrets: a b")
	s.do("source", "secrets: a")
	in := s.input(s.chosen[0])
	question := *plan.Next(in).Ask
	in.Stored = s.scan(question)
	fx.Must(t, plan.Invariant(in, in.Source.Shape()))

	s.do("stored", "1 secrets b")
	in.Stored = s.scan(question)
	if err := plan.Invariant(in, in.Source.Shape()); err == nil || !strings.Contains(err.Error(), "stored under aescbc/b") {
		t.Fatalf("got %v", err)
	}
}
