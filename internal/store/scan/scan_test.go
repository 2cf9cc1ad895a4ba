package scan

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

var (
	cbc = static(config.AESCBC, "old", "1")
	gcm = static(config.AESGCM, "new", "2")
	box = static(config.Secretbox, "box", "3")
)

// spy records the values that a scan is sent.
type spy struct {
	Source
	view
	paths       []string
	largestPage int
}

func (s *spy) open(timeout time.Duration) []view {
	s.view = s.Source.open(timeout)[0]
	return []view{s}
}

func (s *spy) read(ctx context.Context, q query) (page, error) {
	p, err := s.view.read(ctx, q)
	size := 0
	for _, kv := range p.kvs {
		if size += len(kv.Value); len(kv.Value) > 0 {
			s.paths = append(s.paths, string(kv.Key))
		}
	}
	s.largestPage = max(s.largestPage, size)
	return p, err
}

func TestScan(t *testing.T) { testenv.OnEachStore(t, testScan) }

func testScan(t *testing.T, e *testenv.Etcd) {
	fx.Equal(t, "a new store is empty", mustRun(t, Etcd(e.Dial()), Options{Depth: Prefixes}).Empty, true)
	src, run := withEtcd(t, e)

	run("counts by resource and key", func(t *testing.T) {
		store(t, e, cbc, "secrets/a/1", "secrets/b/2", "shop.example/widgets/a/1")
		store(t, e, gcm, "secrets/a/3", "minions/n")
		store(t, e, box, "secrets/a/4")
		store(t, e, identity, "secrets/a/5", "masterleases/10.0.0.1", "ranges/serviceips")
		e.Put("/registry-other/secrets/a/1", []byte("not ours"))
		file := parse(t, "*.*", gcm, identity, cbc, box, static(config.AESGCM, "idle", "4"))
		for _, depth := range []Depth{Decrypt, Prefixes, Seeds} {
			var visited []Object
			var done, total int64
			result := mustRun(t, src, Options{
				Config: file, Depth: depth,
				Visit:    func(o Object) error { visited = append(visited, o); return nil },
				Progress: func(d, n int64) { done, total = d, n },
			})
			wantUsage(t, result.Usage, "nodes aesgcm/new 1 0", "secrets aescbc/old 2 0", "secrets aesgcm/new 1 0",
				"secrets identity 1 0", "secrets secretbox/box 1 0", "widgets.shop.example aescbc/old 1 0")
			wantUsage(t, result.Unused(file.Shape()), "*.* aesgcm/idle 0 0")
			const path = "/registry/secrets/a/1"
			want := Object{path, "secrets", "a", "1", config.Key{Provider: config.AESCBC, Name: "old"}, "", len(e.Get(path)), 0, nil, false}
			if len(visited) != 7 || visited[1] != want {
				t.Errorf("visited %+v, want 7 with %+v second", visited, want)
			}
			if done != 9 || total != 9 || result.Empty || result.Unmapped != nil {
				t.Errorf("progress %d/%d, result %+v", done, total, result)
			}
		}
	})

	run("names what does not decrypt", func(t *testing.T) {
		store(t, e, cbc, "secrets/a/fine", "configmaps/a/unlisted")
		store(t, e, box, "secrets/a/dropped")
		store(t, e, identity, "secrets/a/plain")
		store(t, e, gcm, "secrets/a/original")
		e.Put("/registry/secrets/a/moved", e.Get("/registry/secrets/a/original"))
		e.Put("/registry/secrets/a/only-iv", []byte("k8s:enc:aescbc:v1:old:0123456789abcdef"))
		e.Put("/registry/pods/a/empty", nil)
		result := mustRun(t, src, Options{Config: parse(t, "secrets", cbc, gcm)})
		wantUsage(t, result.Usage, "configmaps aescbc/old 1 1", "pods identity 1 1", "secrets aescbc/old 2 1",
			"secrets aesgcm/new 2 1", "secrets identity 1 1", "secrets secretbox/box 1 1")
		causes := map[string]error{"unlisted": ErrNoKey, "dropped": ErrNoKey, "plain": ErrNoKey, "only-iv": errDamaged, "empty": ErrCorrupt}
		for _, o := range result.Unreadable {
			if want, ok := causes[o.Name]; ok && !errors.Is(o.Err, want) || !ok && o.Name != "moved" {
				t.Errorf("%s: got %v, want %v", o.Path, o.Err, want)
			}
		}
		data, err := json.Marshal(result)
		var back Result
		if err := errors.Join(err, json.Unmarshal(data, &back)); err != nil || !reflect.DeepEqual(back.Usage, result.Usage) || len(back.Unreadable) != 6 {
			t.Errorf("through JSON: %+v, %v", back, err)
		}
	})

	run("ciphertext without its prefix is corrupt, not plaintext", func(t *testing.T) {
		store(t, e, cbc, "secrets/a/cut")
		store(t, e, identity, "secrets/a/plain")
		e.Put("/registry/secrets/a/cut", e.Get("/registry/secrets/a/cut")[len("k8s:enc:aescbc:v1:old:"):])
		for _, opts := range []Options{{Depth: Prefixes}, {Config: parse(t, "secrets", cbc)}, {Config: parse(t, "secrets", cbc, identity)}} {
			result := mustRun(t, src, opts)
			fx.Equal(t, "corrupt", result.Usage[0].Corrupt, 1)
			fx.Equal(t, "plaintext", result.Usage[0].Plaintext(), 1)
			if opts.Depth != Prefixes {
				fx.Equal(t, "cause", result.Unreadable[0].Err, ErrCorrupt)
			}
		}
	})

	run("a wrong aescbc secret reads nothing", func(t *testing.T) {
		load(t, e, cbc, testenv.Secrets{Count: 3000, Size: 10}) // about 12 get past the padding
		result := mustRun(t, src, Options{Config: parse(t, "secrets", static(config.AESCBC, "old", "other"))})
		wantUsage(t, result.Usage, "secrets aescbc/old 3000 3000")
		if len(result.Unreadable) != maxListed || result.Unreadable[0].Name != testenv.SecretName(0) {
			t.Errorf("listed %d, starting with %+v", len(result.Unreadable), result.Unreadable[0])
		}
	})

	run("a filter reads only its own and the unmapped", func(t *testing.T) {
		for i := range 2 * surveyKeys {
			e.Put(fmt.Sprint("/registry/pods/a/", i), []byte(object))
		}
		unmapped := []string{"/secrets/a/1", "gadgets/a/1", "healthy", "masterleases/odd", "pods/", "pods0", "services/other/a"}
		store(t, e, identity, unmapped...)
		store(t, e, cbc, "secrets/a/1", "services/specs/a/1", "a.example/things/1", "gadgets/a/1", "masterleases/odd")
		watched := &spy{Source: src}
		file := parse(t, "secrets", cbc, gcm)
		result := mustRun(t, watched, Options{Config: file, Resources: func(r string) bool { return r == "secrets" }})
		wantUsage(t, result.Usage, "aescbc/old 2 0", "identity 5 0", "secrets aescbc/old 1 0")
		for i := range unmapped {
			unmapped[i] = "/registry/" + unmapped[i]
		}
		if !slices.Equal(result.Unmapped, unmapped) || len(watched.paths) != len(unmapped)+1 {
			t.Errorf("unmapped: %q\nread: %q", result.Unmapped, watched.paths)
		}
	})

	run("lists the CRDs without reading them", func(t *testing.T) {
		store(t, e, cbc, "secrets/a/1", "apiextensions.k8s.io/customresourcedefinitions/widgets.shop.example")
		watched := &spy{Source: src}
		result := mustRun(t, watched, Options{Depth: Prefixes, ListCRDs: true, Resources: func(r string) bool { return r == "secrets" }})
		fx.Equal(t, "CRDs", fmt.Sprint(result.CRDs), "[widgets.shop.example]")
		fx.Equal(t, "values read", len(watched.paths), 1)
		shape := config.Shape{Rules: map[string][]config.Key{}}
		for _, pattern := range strings.Fields("secrets statefulsets widget.shop.example widgets.shop.example *.shop.example *.shops.example *.apps *. *.*") {
			shape.Rules[pattern] = nil
		}
		fx.Equal(t, "unmatched", fmt.Sprint(result.Unmatched(shape)), "[statefulsets widget.shop.example *.shops.example]")
	})

	run("overlapping names", func(t *testing.T) {
		short, long := static(config.AESGCM, "a", "1"), static(config.AESGCM, "a:b", "2")
		store(t, e, long, "secrets/a/1")
		both := parse(t, "secrets", short, long)
		wantUsage(t, mustRun(t, src, Options{Config: both}).Usage, "secrets aesgcm/a:b 1 0")
		wantUsage(t, mustRun(t, src, Options{Config: both, Depth: Prefixes}).Usage, "secrets aesgcm/a 1 0", "secrets aesgcm/a:b 1 0")
		known := Options{Config: parse(t, "secrets", short), Known: []config.Shape{both.Shape()}}
		wantUsage(t, mustRun(t, src, known).Usage, "secrets aesgcm/a 1 1", "secrets aesgcm/a:b 1 1")
	})

	run("pages stay small when values grow", func(t *testing.T) {
		load(t, e, gcm, testenv.Secrets{Count: 50, Size: 10})
		load(t, e, gcm, testenv.Secrets{First: 50, Count: 16, Size: 1 << 20})
		watched := &spy{Source: src}
		wantUsage(t, mustRun(t, watched, Options{Config: parse(t, "secrets", gcm)}).Usage, "secrets aesgcm/new 66 0")
		if watched.largestPage > maxPageBytes {
			t.Errorf("read a page of %d bytes", watched.largestPage)
		}
	})

	run("one revision", func(t *testing.T) {
		load(t, e, cbc, testenv.Secrets{Count: 200})
		result := mustRun(t, src, Options{Depth: Prefixes, Progress: func(done, _ int64) {
			if done > 0 {
				e.DeletePrefix("/registry/")
			}
		}})
		wantUsage(t, result.Usage, "secrets aescbc/old 200 0")
		if after := mustRun(t, src, Options{Depth: Prefixes}); !after.Empty || after.Revision <= result.Revision {
			t.Errorf("after a delete at %d: %+v", result.Revision, after)
		}
	})

	run("compaction", func(t *testing.T) {
		load(t, e, cbc, testenv.Secrets{Count: 200})
		compacting := func(times int) Options {
			return Options{Depth: Prefixes, Visit: func(o Object) error {
				if o.Name == testenv.SecretName(0) && times > 0 {
					times--
					store(t, e, gcm, "secrets/late/1")
					e.Compact()
				}
				return nil
			}}
		}
		wantUsage(t, mustRun(t, src, compacting(1)).Usage, "secrets aescbc/old 200 0", "secrets aesgcm/new 1 0")
		result, err := Run(t.Context(), src, compacting(maxAttempts))
		wantError(t, result, err, "compacted")
	})

	run("cut short", func(t *testing.T) {
		load(t, e, cbc, testenv.Secrets{Count: 200})
		result, err := Run(t.Context(), src, Options{Depth: Prefixes, Visit: func(Object) error { return errors.New("enough") }})
		wantError(t, result, err, "enough")
		ctx, cancel := context.WithCancel(t.Context())
		result, err = Run(ctx, src, Options{Depth: Prefixes, Visit: func(Object) error { cancel(); return nil }})
		wantError(t, result, err, "canceled")
		result, err = Run(t.Context(), src, Options{})
		wantError(t, result, err, "needs a config")
	})

	run("spares are credited with what they decrypt", func(t *testing.T) {
		plugin := startPlugin(t)
		regenerated := static(config.AESCBC, "old", "regenerated")
		store(t, e, cbc, "secrets/a/1", "secrets/a/2")
		store(t, e, regenerated, "secrets/a/3")
		store(t, e, remote("v2", "vault", plugin), "secrets/a/4")
		plugin.Stop()
		namesake, right := parse(t, "secrets", static(config.AESCBC, "old", "third")), parse(t, "secrets", box, cbc)
		result := mustRun(t, src, Options{
			Config: parse(t, "secrets", regenerated),
			Spares: []*config.File{namesake, parse(t, "pods", cbc), right, parse(t, "secrets", cbc), parse(t, "secrets", remote("v2", "vault", plugin))},
		})
		wantUsage(t, result.Usage, "secrets aescbc/old 3 2", "secrets kms-v2/vault key-1 1 1")
		r := result.Rescues
		if len(r) != 2 || r[0] != (Rescue{Key: "aescbc/old", Hash: right.Hash(), Objects: 2}) || r[1].Objects != 0 || !strings.Contains(r[1].Outage, "cannot reach") {
			t.Errorf("rescues: %+v", r)
		}
	})
}
