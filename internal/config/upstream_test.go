package config

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apiserver/pkg/features"
	"k8s.io/apiserver/pkg/server/options/encryptionconfig"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	featuregatetesting "k8s.io/component-base/featuregate/testing"
	kmsservice "k8s.io/kms/pkg/service"
	"pgregory.net/rapid"
)

// upstream loads files as kube-apiserver does.
type upstream struct{ path string }

func newUpstream(tb testing.TB) upstream { return upstream{filepath.Join(tb.TempDir(), "config")} }

func (u upstream) load(t failer, data []byte) (*encryptionconfig.EncryptionConfiguration, error) {
	t.Helper()
	if err := os.WriteFile(u.path, data, 0o600); err != nil {
		t.Fatalf("%v", err)
	}
	// An ended context spares the wait for plugins that are not there.
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return encryptionconfig.LoadEncryptionConfig(ctx, u.path, true, "")
}

// agree fails unless Parse and upstream's loader give data the same verdict.
func (u upstream) agree(t failer, data []byte) {
	t.Helper()
	f, err := parseStrictly(data)
	if e, ok := errors.AsType[*Error](err); ok && (strings.Contains(e.Cause, "aliases") || strings.Contains(e.Cause, "thousands") || strings.Contains(e.Cause, "is internal to")) {
		return // upstream may take minutes over these, or panic
	}
	loaded, upstreamErr := u.load(t, data)
	switch {
	case upstreamErr != nil && strings.Contains(upstreamErr.Error(), "KMSv1 is deprecated"):
		// The gate, which is not Parse's concern, hides the rest of the verdict.
	case err != nil && upstreamErr == nil && strings.Contains(err.Error(), "gRPC cannot dial"):
		// Only a real dial shows this: see TestEndpointsAgreeWithUpstream.
	case (err == nil) != (upstreamErr == nil):
		t.Fatalf("Parse: %v\nupstream: %v\n%q", err, upstreamErr, data)
	case err == nil:
		var want []string
		for gr := range loaded.Transformers {
			if gr.Resource == "*" && gr.Group == "" {
				want = append(want, "*.")
			} else {
				want = append(want, gr.String())
			}
		}
		slices.Sort(want)
		if got := slices.Sorted(maps.Keys(f.Shape().Rules)); !slices.Equal(got, want) || f.Hash() != loaded.EncryptionFileContentHash {
			t.Fatalf("got %q and %s; upstream has %q and %s", got, f.Hash(), want, loaded.EncryptionFileContentHash)
		}
	}
}

type absentPlugin struct{ kmsservice.Service }

func (absentPlugin) Status(context.Context) (*kmsservice.StatusResponse, error) {
	return nil, errors.New("absent")
}

// neverDial keeps upstream from connecting to whatever a mutated endpoint names.
// KMS v1 does not dial while its gate is off.
func neverDial(tb testing.TB) {
	dial := encryptionconfig.EnvelopeKMSv2ServiceFactory
	tb.Cleanup(func() { encryptionconfig.EnvelopeKMSv2ServiceFactory = dial })
	encryptionconfig.EnvelopeKMSv2ServiceFactory = func(context.Context, string, string, time.Duration) (kmsservice.Service, error) {
		return absentPlugin{}, nil
	}
}

func TestEndpointsAgreeWithUpstream(t *testing.T) {
	featuregatetesting.SetFeatureGateDuringTest(t, utilfeature.DefaultFeatureGate, features.KMSv1, true)
	u, dir := newUpstream(t), t.TempDir() // every endpoint names a socket in dir
	for _, version := range []string{"v1", "v2"} {
		for endpoint, valid := range map[string]bool{
			"unix://DIR/a": true, "unix:DIR/a": true, "UNIX://DIR/a": true, "unix://hostDIR/a": true, "unix://DIR/a b": true, "unix://DIR/a%20b": true,
			"unix://DIR/a%25zz": false, "unix://DIR/a%0Ab": false, "unix://DIR/a%zz": false, "DIR/a": false, "file://DIR/a": false,
		} {
			data := []byte(withProviders("- kms: {apiVersion: " + version + ", name: a, endpoint: '" + strings.Replace(endpoint, "DIR", dir, 1) + "'}"))
			_, err := Parse(data)
			if _, upstreamErr := u.load(t, data); (err == nil) != valid || (upstreamErr == nil) != valid {
				t.Errorf("%s %s: Parse: %v; upstream: %v", version, endpoint, err, upstreamErr)
			}
		}
	}
}

// checkAnyBytes checks all that holds whatever a file contains.
func checkAnyBytes(t failer, u upstream, data []byte) {
	t.Helper()
	u.agree(t, data)
	if f, err := Parse(data); err == nil {
		u.agree(t, f.Loadable())
		for _, warning := range f.Warnings() {
			_ = checkMessage(t, &Error{Cause: warning, Hint: "none"})
		}
	}
	if err := refusal(data); err != nil {
		_ = checkMessage(t, err)
		return
	}
	f, _ := Parse(data)
	if _, err := Render(f.Blocks()); err != nil {
		t.Fatalf("Render: %v\n%q", err, data)
	}
	if _, err := f.Unique(1); err != nil {
		t.Fatalf("Unique: %v\n%q", err, data)
	}
	if _, _, err := f.Rotate(RotateOptions{Keep: 1}); err != nil {
		_ = checkMessage(t, err)
	}
}

func TestEveryDeletionAndTruncation(t *testing.T) {
	neverDial(t)
	u := newUpstream(t)
	for _, name := range []string{"two-keys.yaml", "one-line-timestamp-names.json", "kms.yaml"} {
		s := samples(t, "accept/*")[name]
		for i := range len(s) {
			for _, data := range []string{s[:i], s[:i] + s[i+1:]} {
				checkAnyBytes(t, u, []byte(data))
				if e, ok := errors.AsType[*Error](refusal([]byte(data))); ok && (e.Line == 0 || e.Hint == compareHint) {
					t.Fatalf("the refusal is vague: %v\n%s", e, data)
				}
			}
		}
	}
}

func TestMutatedFiles(t *testing.T) {
	neverDial(t)
	u := newUpstream(t)
	seeds := slices.Sorted(maps.Values(samples(t, "*/*.[jy]*")))
	pieces := append(strings.Split(`-|- |:|: | |  |*|&|&a |*a|{|}|[|]|,|"|'|#|!!binary |<<: |? |>|.|*.*|1|no|null|{{ |identity|name: |secret: `, "|"),
		"|", "\n", "\r", "\t", "\x00", "\xff", "\x1b[2J", "\n---\n", "\n...\n", keyA, keyC, keyC[:20], hexKey, "*"+keyC, keyC+": ")
	rapid.Check(t, func(t *rapid.T) {
		seed := rapid.SampledFrom(seeds).Draw(t, "seed")
		for range 25 {
			s := seed
			for range rapid.IntRange(1, 3).Draw(t, "edits") {
				// rapid favours small numbers, which would all land in the first line.
				at := int(rapid.Uint32().Draw(t, "at") * 2654435761 % uint32(len(s)+1))
				end := min(len(s), at+rapid.IntRange(0, 12).Draw(t, "cut"))
				s = s[:at] + rapid.SampledFrom(append(pieces, "")).Draw(t, "piece") + s[end:]
			}
			checkAnyBytes(t, u, []byte(s))
		}
	})
}

// TestKeyInPlaceOfEveryWord puts a key, whole or in part, wherever a word is.
func TestKeyInPlaceOfEveryWord(t *testing.T) {
	refused := 0
	for _, name := range []string{"duplicate-key-name.yaml", "kms.yaml", "wildcards.yaml"} {
		s := samples(t, "*/*.[jy]*")[name]
		for _, word := range slices.Compact(slices.Sorted(slices.Values(strings.Fields(strings.ReplaceAll(s, ":", " "))))) {
			for _, key := range []string{keyA, keyC, keyC[:16], "*" + keyC[4:20], hexKey, hexKey + ".apps.v1,", strings.ToLower(keyA)} {
				if err := refusal([]byte(strings.ReplaceAll(s, word, key))); err != nil {
					_ = checkMessage(t, err)
					refused++
				}
			}
		}
	}
	if refused < 300 {
		t.Errorf("only %d files were refused", refused)
	}
}

func FuzzParse(f *testing.F) {
	neverDial(f)
	u := newUpstream(f)
	for _, s := range samples(f, "*/*.[jy]*") {
		f.Add([]byte(s))
	}
	f.Fuzz(func(t *testing.T, data []byte) { checkAnyBytes(t, u, data) })
}

// BenchmarkParse compares Parse and Hazards with one load by upstream.
func BenchmarkParse(b *testing.B) {
	data := []byte(samples(b, "accept/*")["two-keys.yaml"])
	u := newUpstream(b)
	if _, err := u.load(b, data); err != nil {
		b.Fatal(err)
	}
	var ours, theirs time.Duration
	for b.Loop() {
		start := time.Now()
		err := refusal(data)
		between := time.Now()
		_, upstreamErr := encryptionconfig.LoadEncryptionConfig(b.Context(), u.path, true, "")
		if err := errors.Join(err, upstreamErr); err != nil {
			b.Fatal(err)
		}
		ours, theirs = ours+between.Sub(start), theirs+time.Since(between)
	}
	b.ReportMetric(float64(ours)/float64(theirs), "x-upstream")
}
