//go:build soak

package ha

import (
	"errors"
	"os"
	"slices"
	"testing"

	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/test/rig"
)

// A rotation is asked for on one machine, and no daemon has --auto-rewrite.
func TestRewriteIsTakenOver(t *testing.T) {
	t.Parallel()
	const objects = 300
	c := running(t, testenv.EtcdOptions{}, aescbc("old"), "--rewrite-qps=20")
	c.etcd.LoadSecrets(testenv.Secrets{EncryptionConfig: c.cp1.Published, Count: objects, Size: 1})
	next := t.TempDir() + "/next.yaml"
	c.says(c.cp1, 0, "rotate --output "+next, "Deliver it")
	source, err := os.ReadFile(next)
	fx.Must(t, err)
	c.deliver(string(source))
	rig.Hurry(nil, c.all, isLive)
	rig.Hurry(nil, c.all, func(m *rig.Machine) bool { return writeKey(m) != "aescbc/old" && isLive(m) })

	// rewriter waits until one of the machines is well into a rewrite, and fails if ever two are in one.
	rewriter := func(machines []*rig.Machine) (found *rig.Machine) {
		testenv.Eventually(c, func() error {
			var busy []string
			for _, m := range machines {
				s, err := m.Status()
				if err != nil {
					return err
				}
				if s.Rewrite != nil {
					if busy = append(busy, m.Name); s.Rewrite.Done >= objects/5 {
						found = m
					}
				}
			}
			if len(busy) > 1 {
				t.Fatalf("%v are rewriting at once", busy)
			}
			if found == nil {
				return errors.New("no rewrite is well under way")
			}
			return nil
		})
		return found
	}
	first := rewriter(c.all)
	first.Daemon.Kill()
	rest := slices.DeleteFunc(slices.Clone(c.all), func(m *rig.Machine) bool { return m == first })
	second := rewriter(rest)
	t.Logf("%s took over from %s", second.Name, first.Name)
	c.says(second, 0, "wait --for=rewritten")
	fx.Equal(t, "Secrets under the new key", c.allUnder("secrets", writeKey(second)).Objects, objects)

	first.StartDaemon()
	c.converge(nil, c.all...)
}
