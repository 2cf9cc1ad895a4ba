package simulation

import (
	"fmt"
	"math/bits"
	"slices"
	"strings"
	"sync"

	"github.com/keyturn-project/keyturn/internal/config"
)

// resources are those that have objects.
var resources = [...]string{"secrets", "configmaps", "deployments.apps"}

// keys is a set of real keys: bit i stands for realKeys[i].
type keys uint32

// realKey is what it takes to read an object: the name in its prefix, and the secret.
type realKey struct {
	name   config.Key
	secret string
}

var realKeys = func() []realKey {
	var all []realKey
	for _, p := range slices.Concat([]provider{identity, spare}, statics, plugins, impostors) {
		e := compose(layouts[0], []provider{p}, p).Blocks()[0].Entries[0]
		for site := range 2 {
			if k := realKeyOf(e, site); !slices.Contains(all, k) {
				all = append(all, k)
			}
		}
		if p.name == impostors[0].name { // the names under which a repair stands these secrets in
			e.Key.Name = e.Key.SuffixedName()
			all = append(all, realKeyOf(e, 0))
		}
	}
	return all
}()

// realKeyOf knows what is behind each socket. Behind "local" it depends on the machine's site.
func realKeyOf(e config.Entry, site int) realKey {
	if !e.Key.Provider.IsKMS() {
		return realKey{e.Key.Named(), e.Key.Fingerprint}
	}
	socket := strings.TrimSuffix(strings.TrimPrefix(e.KMS.Endpoint, "unix:///"), "-moved")
	if socket == "local" {
		socket = []string{"a", "c"}[site]
	}
	return realKey{e.Key.Named(), socket}
}

func (k keys) first() realKey { return realKeys[bits.TrailingZeros32(uint32(k))] }

func (k keys) String() string {
	return fmt.Sprintf("%s (secret %.4q)", k.first().name, k.first().secret)
}

// behaviour is what an API server does with a file.
type behaviour struct {
	file          *config.File // nil for no config
	writes, reads [len(resources)]keys
	kms           bool
}

const plaintext keys = 1

var unencrypted = &behaviour{writes: [...]keys{plaintext, plaintext, plaintext}, reads: [...]keys{plaintext, plaintext, plaintext}}

var behaviours [2]sync.Map // by site and hash

func (m *machine) behaviourOf(f *config.File) *behaviour {
	if b, ok := behaviours[m.site].Load(f.Hash()); ok {
		return b.(*behaviour)
	}
	b := &behaviour{file: f, kms: len(f.KMSEntries()) > 0}
	for r, resource := range resources {
		var names []config.Key
		for _, e := range entriesFor(f, resource) {
			key := keys(1) << slices.Index(realKeys, realKeyOf(e, m.site))
			if names == nil {
				b.writes[r] = key
			}
			if !slices.Contains(names, e.Key.Named()) { // a second key of one name cannot be relied on
				b.reads[r] |= key
			}
			names = append(names, e.Key.Named())
		}
	}
	behaviours[m.site].Store(f.Hash(), b)
	return b
}

func entriesFor(f *config.File, resource string) []config.Entry {
	_, group, _ := strings.Cut(resource, ".")
	for _, pattern := range []string{resource, "*." + group, "*.*"} {
		var entries []config.Entry
		for _, b := range f.Blocks() {
			if slices.Contains(b.Resources, pattern) {
				entries = append(entries, b.Entries...)
			}
		}
		if entries != nil {
			return entries
		}
	}
	return []config.Entry{{Key: config.Plaintext}}
}

// inUse returns the keys that a resource is stored under, or may be at any moment.
func (w *world) inUse(r int) keys {
	used := w.etcd.objects[r][0] | w.etcd.objects[r][1]
	for _, write := range w.inFlight {
		if write.resource == r {
			used |= write.key
		}
	}
	for _, m := range w.machines {
		if m.server.runs != nil {
			used |= m.server.runs.writes[r]
		}
	}
	return used
}

// check is the oracle.
func (w *world) check() {
	w.checkSnapshot()
	for r, resource := range resources {
		used := w.inUse(r)
		if w.excused {
			if lost := used &^ w.kept(r); lost != 0 {
				w.fail(errUnsafe, "no machine has %v any more, which %s are under", lost, resource)
			}
			continue
		}
		for _, m := range w.machines {
			if b := m.server.runs; b != nil && used&^b.reads[r] != 0 {
				w.fail(errUnsafe, "the API server of %s cannot read %s under %v", m.name, resource, used&^b.reads[r])
			}
			if b := m.disk.valid; b != nil && used&^b.reads[r] != 0 {
				w.fail(errUnsafe, "the published file of %s cannot read %s under %v", m.name, resource, used&^b.reads[r])
			}
		}
	}
}

// kept returns the keys that could be recovered from some disk.
func (w *world) kept(r int) keys {
	all := plaintext
	for _, m := range slices.Concat(w.machines, w.gone) {
		all |= m.disk.archived[r]
		if m.disk.valid != nil {
			all |= m.disk.valid.reads[r]
		}
	}
	return all
}

// brief prints a file in a trace.
type brief struct{ *config.File }

func (b brief) String() string {
	if b.File == nil {
		return "(none)"
	}
	s := b.Hash()[7:13]
	for _, block := range b.Blocks() {
		var names []string
		for _, e := range block.Entries {
			names = append(names, strings.TrimSuffix(fmt.Sprintf("%s#%.2s", e.Key, e.Key.Fingerprint), "#"))
		}
		s += fmt.Sprintf(" %s=%v", strings.Join(block.Resources, ","), names)
	}
	return s
}
