package config

import (
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"
)

func TestRenderKeepsEverySample(t *testing.T) {
	files := samples(t, "accept/*")
	files["v1"] = withKMS("name: 'a:b', endpoint: 'unix:///@a', cachesize: -1, timeout: 1500us")
	for name, s := range files {
		f := mustParse(t, s)
		rendered, err := Render(f.Blocks())
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		if diff := cmp.Diff(f.Shape().Rules, rendered.Shape().Rules); diff != "" || !slices.Equal(f.KMSEntries(), rendered.KMSEntries()) {
			t.Errorf("%s changed: %s\n%s", name, diff, rendered.Bytes())
		}
		if name == "two-keys.yaml" && string(rendered.Bytes()) != s {
			t.Errorf("the layout has changed:\n%s", rendered.Bytes())
		}
	}
}

func TestRenderKeepsNamesAsText(t *testing.T) {
	awkward := []string{"no", "Y", "~", "null", "1", "1e3", "0x1F", "12:30", "2026-01-05", "a: b", "a #b", "a:", "*a", "<<", "=", "\"", "\\", "a\nb", "\u0085", "\ufeff", " a"}
	rapid.Check(t, func(t *rapid.T) {
		for _, name := range []string{rapid.SampledFrom(awkward).Draw(t, "awkward"), rapid.StringN(1, 8, -1).Draw(t, "any")} {
			f, err := Render([]Block{{Resources: []string{"secrets"}, Entries: []Entry{freshEntry(AESGCM, name)}}})
			if err != nil || f.Shape().WriteKey("secrets").Name != name {
				t.Fatalf("%q: %v", name, err)
			}
		}
	})
}

func TestRenderRefusesAKeyWithNoSecret(t *testing.T) {
	if _, err := Render([]Block{{Resources: []string{"secrets"}, Entries: []Entry{{Key: Key{Provider: AESCBC, Name: "a"}}}}}); err == nil {
		t.Error("rendered")
	}
}

func TestGenerate(t *testing.T) {
	u := newUpstream(t)
	seen := map[string]bool{}
	for _, p := range []Provider{AESCBC, AESGCM, Secretbox} {
		f, err := Generate(p, []string{"secrets", "*.apps"})
		if err != nil {
			t.Fatal(err)
		}
		u.agree(t, f.Bytes())
		keys := f.Shape().Keys("deployments.apps")
		if len(keys) != 2 || keys[0].Provider != p || keys[1] != Plaintext || seen[keys[0].Fingerprint] {
			t.Errorf("%s: got %v", p, keys)
		}
		seen[keys[0].Fingerprint] = true
	}
	_, err := Generate(KMSv2, []string{"secrets"})
	wanted{0, "", "choose aescbc"}.check(t, err)
	_, err = Generate(AESCBC, []string{"secret"})
	wanted{0, "", "did you mean"}.check(t, err)
}

func TestUnique(t *testing.T) {
	neverDial(t)
	u := newUpstream(t)
	files := samples(t, "accept/*")
	files["directive"] = "%YAML 1.1\n---\n" + withKey("secret: KEY_A", "name: |+", "  a")
	for name, s := range files {
		for form, data := range savedForms(keyPlaceholders.Replace(s)) {
			f := mustParse(t, string(data))
			seen := map[string]bool{f.Hash(): true}
			for _, n := range []int{1, 2, 3, 1 << 30} {
				unique, err := f.Unique(n)
				if err != nil {
					t.Fatalf("%s as %s: %v", name, form, err)
				}
				u.agree(t, unique.Bytes())
				if seen[unique.Hash()] || !cmp.Equal(f.Shape().Rules, unique.Shape().Rules) || unique.Hazards() != nil {
					t.Errorf("%s as %s, variant %d: %q", name, form, n, unique.Bytes())
				}
				seen[unique.Hash()] = true
			}
		}
	}
}
