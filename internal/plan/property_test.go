package plan_test

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/storage/value"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	"github.com/keyturn-project/keyturn/kms"
	"github.com/keyturn-project/keyturn/kms/kmstest"
)

var seeds = flag.Int("seeds", 60, "how many random histories to play")

// Random sources reach one to three members in any order, while their API
// servers load files late and write under any config that they may still have.
// The values are encrypted by upstream's transformers, which alone judge: every
// server, and every published file, must decrypt every value at all times.
func TestRandomHistories(t *testing.T) {
	n, tried := newNotation(startPlugins(t)), map[[2]config.Key]bool{}
	outcomes := map[string]int{}
	for seed := range *seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			w := &world{
				t: t, notation: n, r: rand.New(rand.NewPCG(uint64(seed), 0)), tried: tried, outcomes: outcomes,
				sets: map[string]*kms.Set{}, loaded: map[*machine]int{}, values: map[string][]byte{}, proved: map[string]bool{},
			}
			w.play(1 + seed%3)
		})
	}
	t.Log(outcomes)
}

// startPlugins serves KMS "a" at three endpoints, of which "other" has another key, and KMS "b".
func startPlugins(t *testing.T) func(name, variant string) string {
	dir := must(os.MkdirTemp("", "kms")) // short enough for a socket's path
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	endpoints := map[string]string{}
	for socket, key := range map[string]string{"a": "a", "a2": "a", "aother": "other", "b": "b"} {
		p := must(kmstest.Start(kmstest.Config{Socket: filepath.Join(dir, socket), Key: []byte(key)}))
		t.Cleanup(p.Stop)
		endpoints[socket] = p.Endpoint()
	}
	return func(name, variant string) string { return endpoints[name+variant] }
}

var (
	soundWords = []string{"identity", "k1", "k2", "k3", "gcm:k1", "box:k4", "kms:a", "kms:b"}
	// riskyWords also reuse a key's name and move an endpoint, for better or worse.
	riskyWords = append([]string{"gcm:k1@2", "kms:a@2", "kms:a@other"}, soundWords...)
)

type world struct {
	*notation
	t        *testing.T
	r        *rand.Rand
	all      []*machine
	sources  []*config.File
	history  []string
	outcomes map[string]int
	tried    map[[2]config.Key]bool
	sets     map[string]*kms.Set
	// loaded is the index in Running of what each API server really runs.
	loaded map[*machine]int
	// values maps "resource/name", which is also the plaintext, to the stored bytes.
	values map[string][]byte
	proved map[string]bool
}

func (w *world) play(members int) {
	first := w.newSource(soundWords)
	for i := range members {
		m := &machine{Member: plan.Member{Name: string(rune('a' + i))}}
		m.setSource(first)
		m.publish(first)
		w.all = append(w.all, m)
	}
	for _, resource := range resources {
		w.write(first.Shape(), resource+"/0")
	}
	for range 1 + w.r.IntN(3) {
		source := w.newSource(riskyWords)
		for _, m := range w.all {
			if w.r.IntN(8) > 0 {
				w.deliver(m, source)
			}
			w.act(w.r.IntN(6))
		}
		w.act(w.r.IntN(40 * members))
	}
	w.finish(w.newSource(soundWords))
}

// newSource sometimes reverts to an earlier one.
func (w *world) newSource(words []string) *config.File {
	f := randomConfig(w.r, w.notation, words)
	if len(w.sources) > 1 && w.r.IntN(3) == 0 {
		f = w.sources[w.r.IntN(len(w.sources)-1)]
	}
	w.sources = append(w.sources, f)
	w.note("source [%s]", w.format(f))
	return f
}

func (w *world) deliver(m *machine, source *config.File) {
	m.setSource(source)
	m.approved = []status.Allowance{status.AllowPlaintext}
	w.note("%s has the source", m.Name)
}

func (w *world) act(times int) {
	for range times {
		switch m := w.all[w.r.IntN(len(w.all))]; w.r.IntN(12) {
		case 0, 1, 2, 3:
			w.pass(m, w.r.IntN(8))
		case 4:
			w.loaded[m] = len(m.Running) - 1 // and nobody has seen that yet
		case 5, 6:
			w.confirm(m)
		case 7:
			m.Draining = nil
		case 8:
			w.rewrite(m)
		default:
			w.writeSome(m)
		}
		w.verify()
	}
}

// finish gives everyone one source, and lets all that is waited for come about.
func (w *world) finish(source *config.File) {
	mustReach := true
	for _, m := range w.all {
		w.deliver(m, source)
		mustReach = mustReach && !w.clashes(m, source) && reachable(m.published, source, len(w.all) > 1)
	}
	var waits []*status.Cause
	for round, idle := 0, 0; round < 20 && idle < 4; round, idle = round+1, idle+1 {
		waits = nil
		for _, m := range w.all {
			// The rewrite comes after the pass, so each key is first found in use.
			d := w.pass(m, scanFails)
			if d.Wait != nil && d.Wait.Reason == status.NoEvidence {
				d = w.pass(m, noFault)
			}
			if d.Step != nil || d.Wait != nil {
				waits = append(waits, d.Wait)
			}
			if d.Step != nil {
				idle = -1
				w.writeSome(m)
			}
			w.verify()
			w.rewrite(m)
			w.confirm(m)
			m.Draining = nil
			w.verify()
		}
	}
	switch {
	case len(waits) == 0:
		for _, m := range w.all {
			if m.published.Hash() != source.Hash() {
				w.fail("%s has stopped short of the source", m.Name)
			}
		}
		w.outcomes["reached"]++
	case mustReach || slices.Contains(waits, nil):
		w.fail("the source was not reached: %v", waits)
	case slices.ContainsFunc(waits, func(c *status.Cause) bool { return c.Reason == status.NoSafeStep }):
		w.outcomes["no safe step"]++
	case slices.ContainsFunc(waits, func(c *status.Cause) bool { return c.Phase != status.Converging }):
		w.outcomes["name clash"]++
	default:
		w.fail("nobody is told to act, yet nothing moves: %v", waits)
	}
}

// clashes reports whether source has a name that has meant another secret on m.
func (w *world) clashes(m *machine, source *config.File) bool {
	for _, f := range m.archived {
		for _, resource := range resources {
			for _, key := range source.Shape().Keys(resource) {
				if other, found := f.Shape().Find(resource, key); found && other != key && !key.Provider.IsKMS() {
					return true
				}
			}
		}
	}
	return slices.ContainsFunc(source.KMSEntries(), func(a config.Entry) bool {
		return slices.ContainsFunc(m.published.KMSEntries(), func(b config.Entry) bool { return a.Key.Name == b.Key.Name && !w.sameKEK(a.Key, b.Key) })
	})
}

// What may go wrong in a pass. Any higher number is also no fault.
const (
	etcdDown = iota
	scanFails
	noFault
)

// pass makes one decision, and publishes its step.
func (w *world) pass(m *machine, fault int) plan.Decision {
	in := m.input(w.all)
	if in.Trials = trials(w.all, w.try); fault == etcdDown {
		in.Peers, in.Trials, in.MembersUnknown = nil, nil, status.Waiting.Because(status.EtcdUnavailable, "etcd is down")
	}
	d := plan.Next(in)
	if d.Ask != nil {
		if in.Stored = w.scan(*d.Ask); fault == scanFails {
			in.Stored = &plan.Stored{Question: *d.Ask, Failure: errors.New("cut short")}
		}
		if d = plan.Next(in); d.Ask != nil {
			w.fail("asked twice")
		}
	}
	if d.Step != nil {
		w.note("%s: %s [%s]", m.Name, d.Step.Kind, w.format(d.Step.File))
		w.outcomes["steps"]++
		if m.Index(d.Step.File.Hash()) >= 0 {
			w.fail("the file's hash could be that of an earlier publish")
		}
		m.publish(d.Step.File)
	}
	return d
}

func (w *world) try(reader, writer config.Entry) (passed, tried bool) {
	pair := [2]config.Key{reader.Key, writer.Key}
	if _, ok := w.tried[pair]; !ok {
		w.tried[pair] = must(ledger.Plugins{}.Open(w.t.Context(), reader, must(ledger.Plugins{}.Seal(w.t.Context(), writer))))
	}
	return w.tried[pair], true
}

func (w *world) confirm(m *machine) {
	m.confirm()
	w.loaded[m] = 0
}

// scan goes by the stored bytes alone.
func (w *world) scan(q plan.Question) *plan.Stored {
	stored := &plan.Stored{Question: q}
	for path, data := range w.values {
		u := plan.Usage{Resource: filepath.Dir(path), Key: config.Plaintext, Objects: 1}
		if parts := strings.SplitN(string(data), ":", 6); parts[0] == "k8s" {
			if u.Key = (config.Key{Provider: config.Provider(parts[2]), Name: parts[4]}); parts[2] == "kms" {
				u.Key.Provider = config.KMSv2
			}
		}
		if q.Reader != nil && !w.decrypts(q.Reader, path) {
			u.Unreadable = 1
		}
		if q.Wants(u.Resource) {
			stored.Usage = append(stored.Usage, u)
		}
	}
	return stored
}

// writeSome writes under what m's server runs, or has run and not yet drained.
func (w *world) writeSome(m *machine) {
	shapes := slices.Concat(m.Running[:w.loaded[m]+1], m.Draining)
	for _, resource := range resources {
		if w.r.IntN(2) == 0 {
			w.write(shapes[w.r.IntN(len(shapes))], fmt.Sprint(resource, "/", w.r.IntN(2)))
		}
	}
}

func (w *world) rewrite(m *machine) {
	if cause, _ := plan.Rewritable(m.input(w.all)); cause != nil {
		return
	}
	live := m.Running[w.loaded[m]]
	for path, data := range w.values {
		if _, stale, _ := w.transformer(w.fileOf(live), path).TransformFromStorage(w.t.Context(), data, value.DefaultContext(path)); stale {
			w.write(live, path)
		}
	}
}

func (w *world) write(shape config.Shape, path string) {
	w.values[path] = must(w.transformer(w.fileOf(shape), path).TransformToStorage(w.t.Context(), []byte(path), value.DefaultContext(path)))
}

func (w *world) verify() {
	for _, m := range w.all {
		for _, f := range []*config.File{w.fileOf(m.Running[w.loaded[m]]), m.published} {
			for path, data := range w.values {
				if !w.decrypts(f, path) {
					w.fail("%s cannot read %s, stored as %.24q, with [%s]", m.Name, path, data, w.format(f))
				}
			}
		}
	}
}

func (w *world) decrypts(f *config.File, path string) bool {
	data := w.values[path]
	id := f.Hash() + path + string(data)
	if !w.proved[id] {
		plain, _, err := w.transformer(f, path).TransformFromStorage(w.t.Context(), data, value.DefaultContext(path))
		w.proved[id] = err == nil && bytes.Equal(plain, []byte(path))
	}
	return w.proved[id]
}

func (w *world) transformer(f *config.File, path string) value.Transformer {
	if w.sets[f.Hash()] == nil {
		w.sets[f.Hash()] = must(kms.Load(w.t.Context(), (*kms.Config)(f)))
		w.t.Cleanup(w.sets[f.Hash()].Close)
	}
	return w.sets[f.Hash()].TransformerForResource(schema.ParseGroupResource(filepath.Dir(path)))
}

func (w *world) fileOf(shape config.Shape) *config.File {
	for _, m := range w.all {
		if i := slices.IndexFunc(m.archived, func(f *config.File) bool { return f.Hash() == shape.Hash }); i >= 0 {
			return m.archived[i]
		}
	}
	panic("no file has been published as " + shape.Hash)
}

func (w *world) note(format string, args ...any) {
	w.history = append(w.history, fmt.Sprintf(format, args...))
}

func (w *world) fail(format string, args ...any) {
	w.t.Helper()
	w.t.Fatalf("%s\nafter:\n%s", fmt.Sprintf(format, args...), strings.Join(w.history, "\n"))
}
