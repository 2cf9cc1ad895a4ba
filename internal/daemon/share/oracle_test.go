package share

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/keyturn-project/keyturn/internal/rotation"
)

// oracle judges each write by what has really happened, never by a member's State.
type oracle struct {
	w *world
	// sources has the text of every file that an operator or a rotation wrote, by hash.
	sources map[string]string
	// chains are all that members have stored.
	chains []Chain
	pasts  map[*machine]*past
	// rewound is set once etcd or a disk has been restored, and meddled once an
	// operator has changed a source after the start.
	rewound, meddled bool

	firstPublished map[string]time.Time // by key
	successor      map[string]string
	completed      map[string]time.Time
	counts         map[string]int
}

// past is one machine's.
type past struct {
	had map[string]bool
	// reached is the last generation that it was left at by a whole pass.
	reached int64
	taken   map[Side]map[string]bool
}

func newOracle(w *world) oracle {
	return oracle{
		w: w, sources: map[string]string{}, pasts: map[*machine]*past{}, counts: map[string]int{},
		firstPublished: map[string]time.Time{}, successor: map[string]string{}, completed: map[string]time.Time{},
	}
}

func (o *oracle) past(m *machine) *past {
	if o.pasts[m] == nil {
		o.pasts[m] = &past{had: map[string]bool{}, taken: map[Side]map[string]bool{Local: {}, Cluster: {}}}
	}
	return o.pasts[m]
}

func (o *oracle) wrote(m *machine, source string) {
	o.sources[hashOf(source)] = source
	o.past(m).had[hashOf(source)] = true
}

func (o *oracle) took(m *machine, side Side) {
	o.counts["choices"]++
	o.meddled = true
	o.past(m).taken[side][hashOf(m.source)] = true
}

func (o *oracle) passed(m *machine) {
	view := m.member.View()
	if view.Base.Hash == hashOf(m.source) {
		o.past(m).reached = view.Base.Number
	}
}

// find returns the highest number that hash has in c.
func find(c Chain, hash string) (number int64) {
	for _, g := range c {
		if g.Hash == hash {
			number = g.Number
		}
	}
	return number
}

func (o *oracle) published(m *machine) {
	if !slices.ContainsFunc(o.chains, func(c Chain) bool { return find(c, hashOf(m.source)) > 0 }) {
		o.w.fatalf("%s published %q, which has not won", m.name, m.source)
	}
	if number := find(m.member.View().Chain, hashOf(m.source)); number < o.past(m).reached {
		o.w.fatalf("%s went back from generation %d to %d", m.name, o.past(m).reached, number)
	}
}

func (o *oracle) replacing(m *machine, next string) {
	o.counts["replacements"]++
	p, old := o.past(m), hashOf(m.source)
	p.had[hashOf(next)] = true
	isAncestor := func(c Chain) bool { return c.Newest().Hash == hashOf(next) && find(c, old) >= max(1, p.reached) }
	switch {
	case o.sources[hashOf(next)] != next:
		o.w.fatalf("%q was planted on %s", next, m.name)
	case m.source != "" && m.kept[old] != m.source:
		o.w.fatalf("%s kept no copy of %q", m.name, m.source)
	case p.taken[Cluster][old], m.source == "" && m.published == "":
	case !slices.ContainsFunc(o.chains, isAncestor):
		o.w.fatalf("%s lost %q unasked", m.name, m.source)
	}
}

func (o *oracle) storing(m *machine, key string, data []byte) {
	if strings.HasPrefix(key, "envelope/") {
		var record struct{ Body struct{ Sealed string } }
		_ = json.Unmarshal(data, &record) // it may have been emptied
		sealed, _ := base64.StdEncoding.DecodeString(record.Body.Sealed)
		data = slices.Concat(data, sealed)
	}
	if bytes.Contains(data, []byte("source with ")) {
		o.w.fatalf("%s put a source in %s", m.name, key)
	}
	if key != "chain" {
		return
	}
	next, previous := chainIn(data), o.w.chain()
	newest := next.Newest()
	o.w.logf("%s stores generation %d, %q", m.name, newest.Number, o.sources[newest.Hash])
	if slices.ContainsFunc(o.chains, func(c Chain) bool { return slices.Equal(c, next) }) {
		o.counts["chains put back"]++
		return
	}
	o.chains = append(o.chains, next)
	p := o.past(m)
	switch {
	case !o.rewound && !slices.Equal(next[:len(next)-1], previous):
		o.w.fatalf("%s forked the chain", m.name)
	case strings.Contains(o.sources[newest.Hash], "typo"):
		o.w.fatalf("%s shared a source that its gate refuses", m.name)
	case m.kept[newest.Hash] == "":
		o.w.fatalf("%s shared a source of which it has no copy", m.name)
	case p.taken[Local][newest.Hash] || len(next) == 1:
	case !p.had[next[len(next)-2].Hash]:
		o.w.fatalf("%s shared its edit over one that it never had", m.name)
	case find(next[:len(next)-1], newest.Hash) > 0:
		o.w.fatalf("%s shared an earlier generation again unasked", m.name)
	}
}

// minting is told of a rotation that is about to write its key.
func (o *oracle) minting(m *machine, old, next string) {
	o.counts["rotations"]++
	if other := o.successor[old]; other != "" && !o.rewound && !o.meddled {
		o.w.fatalf("%s minted %s, and %s was already to follow %s", m.name, next, other, old)
	}
	o.successor[old] = next
	o.firstPublished[next] = o.w.now // if the rotation never ends, the age counts from here
	since := o.firstPublished[old]
	if done, ok := o.completed[old]; ok && !o.rewound && !o.meddled {
		since = done
	}
	if age := o.w.now.Sub(since); age < rotateEvery {
		o.w.fatalf("%s rotated %s at the age of %s", m.name, old, age)
	}
}

// starting is told of a decision to rotate, and of the records that m had read.
func (o *oracle) starting(m *machine, in rotation.Input) {
	if o.w.now.Hour()%2 == 1 {
		o.w.fatalf("%s started a rotation outside the window", m.name)
	}
	for _, other := range in.Members {
		a := m.member.View().Members[other.Name]
		if o.w.now.Sub(a.Time) > 90*time.Second || a.Source != hashOf(m.source) || a.Standing != Current || !a.Writable {
			o.w.fatalf("%s started a rotation although the record of %s is %+v", m.name, other.Name, a)
		}
	}
}
