package scan

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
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

// countsForEach reads keys as one span, and returns how often etcd would count each.
func countsForEach(t *testing.T, keys []string) int {
	t.Helper()
	src := &sortedKeys{keys: slices.Compact(slices.Sorted(slices.Values(keys)))}
	var got []string
	err := readSpan(t.Context(), src, span{from: "s", to: "t", keys: int64(len(src.keys))}, func(kvs []*mvccpb.KeyValue) error {
		for _, kv := range kvs {
			got = append(got, string(kv.Key))
		}
		return nil
	})
	if err != nil || !slices.Equal(got, src.keys) {
		t.Fatalf("read %d keys, want these %d, once each and in order: %v", len(got), len(src.keys), err)
	}
	return src.counted / len(src.keys)
}

func TestLongRangesStayCheapForEtcd(t *testing.T) {
	// Plain paging would count each of these 100 times.
	keys := make([]string, 200*maxPageKeys)
	random := rand.New(rand.NewPCG(1, 0))
	for layout, key := range map[string]func(i int) string{
		"small namespaces":   func(i int) string { return fmt.Sprintf("team-%04d/%x", i/100, random.Uint64()) },
		"a namespace a page": func(i int) string { return fmt.Sprintf("team-%d/secret-%06d", i/maxPageKeys, i%maxPageKeys) },
		"a few pages each":   func(i int) string { return fmt.Sprintf("team-%d/sh.helm.release.v1.app.v%d", i/3500, i%3500) },
		"lettered":           func(i int) string { return fmt.Sprintf("%s/%d", strconv.FormatInt(int64(i/1500*7919%46656), 36), i) },
		"numbered names":     func(i int) string { return fmt.Sprintf("default/secret-%d", i) },
		"random names":       func(int) string { return fmt.Sprintf("default/token-%x", random.Uint64()) },
	} {
		for i := range keys {
			keys[i] = "secrets/" + key(i)
		}
		if counts := countsForEach(t, keys); counts >= 13 {
			t.Errorf("%s: etcd would count each key %d times", layout, counts)
		}
	}
}

func TestWindowsLeaveOutNoKey(t *testing.T) {
	pieces := []string{"/", "a", "b", "0", "\x00", "\x01", "\xfe", "\xff", "\xff\xff\xff", "\x00\x00\x00"}
	for seed := range uint64(8) {
		random := rand.New(rand.NewPCG(seed, 0))
		random.Shuffle(len(pieces), func(i, j int) { pieces[i], pieces[j] = pieces[j], pieces[i] })
		keys := make([]string, 5*maxWindowKeys)
		for i := range keys {
			keys[i] = "s"
			for range random.IntN(24) {
				keys[i] += pieces[random.IntN(3+int(seed))]
			}
		}
		countsForEach(t, keys)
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
