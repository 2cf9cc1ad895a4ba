package scan

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
)

// sortedKeys is a Source with more and stranger keys than a test could put in
// etcd in time.
type sortedKeys struct {
	keys []string
	// counted is the work that etcd's index would have done.
	counted int
	// lose is a key that reads of values leave out.
	lose string
}

func (s *sortedKeys) prefix() string            { return "/registry/" }
func (s *sortedKeys) open(time.Duration) []view { return []view{s} }
func (s *sortedKeys) revision() int64           { return 1 }
func (s *sortedKeys) holds(string) bool         { return true }

func (s *sortedKeys) read(_ context.Context, q query) (page, error) {
	from, _ := slices.BinarySearch(s.keys, q.from)
	to, _ := slices.BinarySearch(s.keys, q.to)
	p := page{count: int64(max(0, to-from))}
	s.counted += int(p.count)
	for _, key := range s.keys[from:][:min(p.count, q.limit)] {
		if q.keysOnly || key != s.lose {
			p.kvs = append(p.kvs, &mvccpb.KeyValue{Key: []byte(key), Value: []byte("k8s:enc:aescbc:v1:k:")})
		}
	}
	return p, nil
}

// checkAccounting fails unless a scan visits just the paths that it should,
// once each and under the resource that each has on its own.
func checkAccounting(t *testing.T, paths []string, wanted func(string) bool) *sortedKeys {
	t.Helper()
	src := &sortedKeys{}
	var want, got []string
	for _, path := range slices.Compact(slices.Sorted(slices.Values(paths))) {
		src.keys = append(src.keys, src.prefix()+path)
		if name, _ := place(path); name == "" || wanted(name) {
			want = append(want, name+" "+src.prefix()+path)
		}
	}
	mustRun(t, src, Options{Depth: Prefixes, Resources: wanted, Visit: func(o Object) error {
		got = append(got, o.Resource+" "+o.Path)
		return nil
	}})
	if !slices.Equal(got, want) {
		t.Fatalf("visited %d objects, want %d\n got %.500q\nwant %.500q", len(got), len(want), fmt.Sprint(got), fmt.Sprint(want))
	}
	return src
}

func TestEveryKeyIsAccountedFor(t *testing.T) {
	pieces := []string{"/", "/", "/", "secrets", "secrets/", "pods/", "services/", "specs", "ranges", "a.b", "networking.k8s.io/", "ingresses", "x", "0", ".", "\x00", "\xff"}
	for seed := range uint64(60) {
		random := rand.New(rand.NewPCG(seed, 0))
		paths := make([]string, random.IntN(1500))
		for i := range paths {
			for range random.IntN(6) {
				paths[i] += pieces[random.IntN(len(pieces))]
			}
		}
		checkAccounting(t, paths, func(name string) bool { return (len(name)+int(seed))%3 > 0 })
	}
}

func TestLongRangesStayCheapForEtcd(t *testing.T) {
	const n = 100_000
	random := rand.New(rand.NewPCG(1, 0))
	for layout, path := range map[string]func(i int) string{
		"many namespaces": func(int) string { return fmt.Sprintf("secrets/team-%03d/%x", random.IntN(1000), random.Uint64()) },
		"numbered names":  func(i int) string { return fmt.Sprintf("secrets/default/secret-%d", i) },
		"random names":    func(int) string { return fmt.Sprintf("secrets/default/token-%x", random.Uint64()) },
	} {
		paths := make([]string, n)
		for i := range paths {
			paths[i] = path(i)
		}
		src := checkAccounting(t, paths, func(string) bool { return true })
		if plain := n / maxPageKeys * n / 2; src.counted > plain/2 {
			t.Errorf("%s: etcd would count %d keys; with plain paging, %d", layout, src.counted, plain)
		}
	}
}

func TestAMissingKeyIsAnError(t *testing.T) {
	src := &sortedKeys{keys: []string{"/registry/secrets/a/1", "/registry/secrets/a/2"}, lose: "/registry/secrets/a/1"}
	result, err := Run(t.Context(), src, Options{Depth: Prefixes})
	wantError(t, result, err, "counted 2 keys")
}

func FuzzPaths(f *testing.F) {
	f.Add("secrets/a/1\nsecrets/\nsecrets\n/secrets/a/1\nservices/specs/a/1\nservices/x\na.b/c/d\na.b/c/\n\xff/\xff/\xff")
	f.Fuzz(func(t *testing.T, lines string) {
		paths := strings.Split(lines, "\n")
		for _, path := range paths {
			name, dir := place(path)
			for _, later := range paths {
				if other, _ := place(later); dir != "" && later > path && strings.HasPrefix(later, dir) && other != name {
					t.Fatalf("a leap from %q (%q) would pass %q (%q)", path, name, later, other)
				}
			}
		}
		checkAccounting(t, paths, func(name string) bool { return name != "secrets" })
	})
}
