//go:build soak

package soak

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

var (
	keyEntry    = regexp.MustCompile(`(?m)^ +- name: .*\n +secret: .*\n`)
	secretValue = regexp.MustCompile(`secret: \S+`)
)

func (c *campaign) newName() string {
	c.names++
	return fmt.Sprint("key", c.names)
}

func (c *campaign) staticProvider() string {
	names := []string{c.newName(), c.newName()}
	return fx.Static(pick(c, "aescbc", "aesgcm", "secretbox"), names[:1+c.rand.IntN(2)]...)
}

// provider returns a write provider. A KMS gets the stem in its name, because a file may use each name only once.
func (c *campaign) provider(stem string) string {
	if i := c.rand.IntN(8); i < len(c.plugins) {
		return fx.KMS([]string{"v2", "v2", "v1"}[i], fmt.Sprint(stem, i), c.plugins[i], 3*time.Second)
	}
	return c.staticProvider()
}

// newSource returns an end state that owes nothing to earlier ones.
func (c *campaign) newSource() string {
	source := fx.File(c.provider("plugin"), pick(c, "", "", c.staticProvider(), fx.Identity))
	if c.rand.IntN(3) > 0 {
		source += fx.Block("configmaps", c.provider("maps"))
	}
	if c.rand.IntN(4) == 0 {
		source += fx.Block("*.apps", c.staticProvider())
	}
	fx.Must(c.t, acceptable(source))
	return source
}

// staticSource encrypts every resource that any other source does, so it needs no approval.
func (c *campaign) staticSource() string {
	return fx.File(c.staticProvider()) + fx.Block("configmaps", c.staticProvider()) + fx.Block("*.apps", c.staticProvider())
}

// kmsSource has no key that the schedule could turn.
func (c *campaign) kmsSource() string {
	return fx.File(fx.KMS("v2", c.newName(), c.plugins[0], 3*time.Second))
}

func acceptable(source string) error {
	f, err := config.Parse([]byte(source))
	if err != nil {
		return err
	}
	return f.Hazards()
}

func (c *campaign) goodEdit() {
	kind, source := pick(c, "new providers", "new providers", "new key", "added resource", "revert", "revert", "rotate", "KMS key ID"), c.source()
	switch at := keyEntry.FindStringIndex(source); {
	case kind == "rotate":
		c.rotate()
		return
	case kind == "KMS key ID":
		c.note("good edit: " + kind)
		pick(c, c.plugins...).SetKeyID(c.newName())
		return
	case kind == "new key" && at != nil:
		name, old := c.newName(), source[at[0]:at[1]]
		source = source[:at[0]] + fmt.Sprintf("      - name: %q\n        secret: %s\n", name, fx.Secret(name)) + pick(c, old, "") + source[at[1]:]
	case kind == "added resource" && !strings.Contains(source, "configmaps"):
		source = strings.Replace(source, `["secrets"]`, `["secrets", "configmaps"]`, 1)
	case kind == "revert" && len(c.sources) > 1:
		source = pick(c, c.sources[len(c.sources)-2], pick(c, c.sources...))
	default:
		kind, source = "new providers", c.newSource()
	}
	if acceptable(source) != nil { // an edit of the text need not fit what "keyturn rotate" has written
		kind, source = "new providers", c.newSource()
	}
	c.note("good edit: " + kind)
	c.sources = append(c.sources, source)
	c.spread(c.some()...)
}

// edit makes source the good one, and delivers it now to one machine.
func (c *campaign) edit(source string) {
	c.sources = append(c.sources, source)
	pick(c, c.members...).deliver(source)
}

// spread brings the good source to each machine at a pace of its own. Sharing
// has to bring it to the rest.
func (c *campaign) spread(members ...*member) {
	for _, m := range members {
		deliver := c.courier(m)
		c.after(pick(c, 0, c.upTo(2*time.Second), c.upTo(20*time.Second)), func() { deliver(c.source()) })
	}
}

// courier returns a way to write the source: by a rename, or in place and in two parts.
func (c *campaign) courier(m *member) func(string) {
	inPlace, cut, pause := c.rand.IntN(2) == 0, c.rand.Float64(), c.upTo(400*time.Millisecond)
	return func(source string) {
		if !inPlace {
			c.counts.add("deliveries by rename")
			m.deliver(source)
			return
		}
		c.counts.add("deliveries in place")
		f, err := os.Create(m.Source)
		fx.Must(c.t, err)
		n := int(cut * float64(len(source)))
		c.learn(source[:n])
		c.learn(source)
		_, err = f.WriteString(source[:n])
		fx.Must(c.t, err)
		time.Sleep(pause)
		_, err = f.WriteString(source[n:])
		fx.Must(c.t, err)
		fx.Must(c.t, f.Close())
	}
}

// rotate runs the command on one machine.
func (c *campaign) rotate() {
	m := pick(c, c.members...)
	_, stderr, _ := m.Keyturn("rotate", "--timeout=1s", pick(c, "--keep=0", "--keep=1"), "--provider="+pick(c, "aescbc", "aesgcm", "secretbox"))
	if !c.adopt() {
		c.note("keyturn rotate made no key", m.Name, stderr[max(0, len(stderr)-300):])
		return
	}
	c.note("good edit: keyturn rotate", m.Name)
	c.spread()
}

// badEdit gives some machines a spoilt source for a while. Some of these are
// valid configs, which the daemons have to follow without harm.
func (c *campaign) badEdit() {
	kind, source := pick(c, "truncation", "mutation", "reused name", "dropped keys", "dead socket", "stale save"), c.source()
	switch kind {
	case "truncation":
		source = source[:c.rand.IntN(len(source))]
	case "mutation":
		data := []byte(source)
		for range 1 + c.rand.IntN(2) {
			data[len(fx.Header)+c.rand.IntN(len(data)-len(fx.Header))] = pick(c, []byte("aZ7 \n:-#\"\t\x00")...)
		}
		source = string(data)
	case "reused name":
		source = secretValue.ReplaceAllLiteralString(pick(c, source, pick(c, c.sources...)), "secret: "+fx.Secret(c.newName()))
	case "dropped keys":
		source = pick(c, fx.File(fx.Identity), fx.File(c.staticProvider()), strings.Replace(source, keyEntry.FindString(source), "", 1))
	case "stale save":
		source = pick(c, "", staleComment) + pick(c, c.sources...)
	case "dead socket":
		socket := "unix://" + filepath.Join(filepath.Dir(strings.TrimPrefix(c.plugins[0].Endpoint(), "unix://")), "dead.sock")
		source = fx.File(fmt.Sprintf("  - kms: {apiVersion: v2, name: %s, endpoint: %q, timeout: 1s}\n", pick(c, "dead", "plugin0"), socket))
	}
	victims := c.some()
	c.note("bad edit: "+kind, victims[0].Name, "and", len(victims)-1, "more")
	for _, m := range victims {
		c.courier(m)(source)
		deliver := c.courier(m)
		c.after(time.Second+c.upTo(10*time.Second), func() { deliver(c.source()) })
	}
}
