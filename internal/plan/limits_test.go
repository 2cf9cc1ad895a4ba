package plan_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/status"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

// large returns a config that gives each of so many resources so many keys.
func large(resources, keys int, stem string) *config.File {
	var listed, names []string
	for i := range resources {
		listed = append(listed, fmt.Sprintf("r%d.example.com", i))
	}
	for i := range keys {
		names = append(names, fmt.Sprint(stem, i))
	}
	return must(config.Parse(fmt.Appendf(nil, "%s- resources: [%s]\n  providers:\n%s", fx.Header, strings.Join(listed, ","), fx.Static("aescbc", names...))))
}

func TestLimitOnResourcesAndKeys(t *testing.T) {
	for _, decide := range []func(plan.Input) plan.Decision{plan.Next, plan.Admit} {
		for _, published := range []*config.File{nil, large(1, 1, "k")} {
			d := decide(plan.Input{Source: large(100, 100, "k"), Published: published, Offline: true})
			fx.Equal(t, "reason", d.Wait.Reason, status.SourceInvalid)
			fx.Contains(t, d.Wait.Message, "10,000 pairs", "limit is 1,000")
		}
	}
	for name, in := range map[string]plan.Input{
		"at the limit":     {Source: large(10, 100, "new"), Published: large(10, 1, "k")},
		"adopted above it": {Source: large(11, 100, "new"), Published: large(11, 100, "k")},
	} {
		if d := plan.Next(in); d.Step == nil {
			t.Errorf("%s: %v", name, d.Wait)
		}
	}
}

func TestAStepOverOneMebibyteBlamesNoKMS(t *testing.T) {
	long := strings.Repeat("k", 1000)
	d := plan.Next(plan.Input{Source: large(1, 600, "new"+long), Published: large(1, 600, long)})
	fx.Equal(t, "reason", d.Wait.Reason, status.NoSafeStep)
	fx.Contains(t, d.Wait.Message, "larger than 1 MiB")
}

// BenchmarkNext plans the replacement of every key, at a tenth of the limit and at the limit.
func BenchmarkNext(b *testing.B) {
	for _, size := range [][2]int{{1, 100}, {1, 1000}, {100, 1}, {1000, 1}, {30, 30}} {
		in := plan.Input{Source: large(size[0], size[1], "new"), Published: large(size[0], size[1], "old")}
		b.Run(fmt.Sprintf("%d resources %d keys", size[0], size[1]), func(b *testing.B) {
			for b.Loop() {
				if d := plan.Next(in); d.Step == nil {
					b.Fatal(d.Wait)
				}
			}
		})
	}
}
