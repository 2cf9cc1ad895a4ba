package scan

import (
	"math/rand/v2"
	"testing"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"k8s.io/apiserver/pkg/storage/value"
	"k8s.io/klog/v2"

	"github.com/keyturn-project/keyturn/internal/config"
)

// A scan picks keys and opens envelopes itself, so it is held to the verdicts
// of the transformers that an API server would build from the same file.
func TestVerdictsMatchUpstream(t *testing.T) {
	defer klog.CaptureState().Restore()
	klog.SetLogger(klog.Logger{}) // upstream logs each failure
	const path = "/registry/secrets/a/1"
	p := startPlugin(t)
	providers := []string{
		identity, cbc, gcm, box, remote("v1", "one", p), remote("v2", "two", p),
		static(config.AESGCM, "new:er", "4"), static(config.AESCBC, "new", "5"), static(config.AESGCM, "new", "same name"),
	}
	var sound [][]byte
	for _, provider := range providers {
		sound = append(sound, seal(t, upstream(t, provider), path, object))
	}
	random := rand.New(rand.NewPCG(7, 0))
	verdicts := map[bool]int{}
	for range 40 {
		var chosen []string
		for _, i := range random.Perm(len(providers))[:1+random.IntN(len(providers))] {
			chosen = append(chosen, providers[i])
		}
		theirs := upstream(t, chosen...)
		keys := newKeyring(Options{Config: parse(t, "secrets", chosen...)})
		t.Cleanup(keys.close)
		ours, err := keys.rule("secrets")
		if err != nil {
			t.Fatal(err)
		}
		for _, stored := range sound {
			flipped := append([]byte(nil), stored...)
			flipped[random.IntN(len(flipped))] ^= 1 << random.IntN(8)
			for _, data := range [][]byte{stored, flipped, stored[:random.IntN(len(stored))]} {
				plain, _, err := theirs.TransformFromStorage(t.Context(), data, value.DefaultContext(path))
				readable := err == nil && decodes(plain)
				var f finding
				if err := ours.examine(t.Context(), &mvccpb.KeyValue{Key: []byte(path), Value: data}, &f); err != nil {
					t.Fatal(err)
				}
				if verdicts[readable]++; readable != (f.Err == nil) {
					t.Fatalf("%q under %s\nupstream: %v\nscan: %v", data, chosen, err, f.Err)
				}
			}
		}
	}
	if verdicts[true] < 100 || verdicts[false] < 100 {
		t.Errorf("too few of one verdict: %v", verdicts)
	}
}

func TestDecodes(t *testing.T) {
	const typeMeta = "\x0a\x0c\x0a\x02v1\x12\x06Secret"
	for data, want := range map[string]bool{
		"k8s\x00" + typeMeta + "\x12\x05\x0a\x03\x0a\x01a": true,
		"k8s\x00" + typeMeta + "\x12\x05\x0a\x03\x0a\x09a": false,
		"k8s\x00" + typeMeta + "\x12\x05\x0a\x03":          false,
		"k8s\x00" + typeMeta:                               false,
		"k8s\x00":                                          false,
		object + "\n":                                      true,
		object[:20]:                                        false,
		"7":                                                false,
		"\xd9\xd9\xf7\xa1\x44kind\x41X":                    true,
		"\xd9\xd9\xf7\xa2\x44kind\x41X":                    false,
		"apiVersion: v1\nkind: Secret\n":                   true,
		"apiVersion: v1\nkind: [":                          false,
		"":                                                 false,
	} {
		if got := decodes([]byte(data)); got != want {
			t.Errorf("decodes(%q) = %v", data, got)
		}
	}
}
