package config

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/rogpeppe/go-internal/txtar"
	"go.yaml.in/yaml/v3"
	"pgregory.net/rapid"
)

// TestRotateKeepsLayout runs testdata/rotate. Each archive holds a file, and
// then what it becomes under the options that are the name of each section.
func TestRotateKeepsLayout(t *testing.T) {
	for name, archive := range samples(t, "rotate/*") {
		files := txtar.Parse([]byte(keyPlaceholders.Replace(archive))).Files
		for _, want := range files[1:] {
			var opts RotateOptions
			if err := json.Unmarshal([]byte(want.Name), &opts); err != nil {
				t.Fatal(err)
			}
			for form, data := range savedForms(string(files[0].Data)) {
				t.Run(filepath.Join(name, want.Name, form), func(t *testing.T) {
					rotated, keys, err := mustParse(t, string(data)).Rotate(opts)
					if err != nil {
						t.Fatal(err)
					}
					text := string(want.Data)
					for i, key := range keys {
						e, _ := rotated.Entry(key)
						fresh := e.secret.reveal()
						if len(fresh) != len(keyA) {
							t.Errorf("the new key has %d characters", len(fresh))
						}
						text = strings.ReplaceAll(text, fmt.Sprint("NEW_", i+1), fresh)
						text = strings.ReplaceAll(text, fmt.Sprint("SUFFIX_", i+1), key.Fingerprint[:suffixLength])
					}
					if diff := cmp.Diff(string(savedForms(text)[form]), string(rotated.Bytes())); diff != "" {
						t.Error(diff)
					}
				})
			}
		}
	}
}

func TestRotateNames(t *testing.T) {
	for old, want := range map[string]string{
		"key1": "key2-", "key9": "key10-", "prod-08": "prod-09-", `"1"`: "2-", "primary": "key1-", "key-20260105": "key1-",
		"aescbckey-2026-01-05T08:30:00+01:00": "key1-", "key2-3f9a61": "key3-", "prod-08-123456": "prod-09-", "key1000-3f9a61": "key1001-",
	} {
		_, keys, err := mustParse(t, withKey("name: "+old, "secret: KEY_A")).Rotate(RotateOptions{})
		if err != nil || len(keys) != 1 || keys[0].Name != want+keys[0].Fingerprint[:6] {
			t.Errorf("after %s: got %v, %v; want %s and a suffix", old, keys, err, want)
		}
	}
	kms := withProviders("- kms: {apiVersion: v2, name: vault1, endpoint: 'unix:///a'}")
	if _, keys, err := mustParse(t, kms).Rotate(RotateOptions{Provider: Secretbox}); err != nil || !strings.HasPrefix(keys[0].Name, "key1-") {
		t.Errorf("after a KMS: got %v, %v; want key1", keys, err)
	}
}

func TestMachinesThatRotateAtOncePickDifferentNames(t *testing.T) {
	f := mustParse(t, withKey("name: key1", "secret: KEY_A"))
	_, here, _ := f.Rotate(RotateOptions{})
	_, there, _ := f.Rotate(RotateOptions{})
	if here[0].Name == there[0].Name {
		t.Errorf("both picked %s", here[0].Name)
	}
}

func TestRotateWithNothingToTurn(t *testing.T) {
	for _, s := range []string{
		withResources("secrets"),
		samples(t, "accept/*")["kms.yaml"],
		withProviders("- identity: {}", "- aescbc: {keys: [{name: a, secret: KEY_A}]}"),
	} {
		f := mustParse(t, s)
		if rotated, keys, err := f.Rotate(RotateOptions{}); rotated != f || keys != nil || err != nil {
			t.Errorf("got %v, %v, %v for\n%s", rotated, keys, err, s)
		}
	}
}

func TestRotateRefusals(t *testing.T) {
	good := withKey("name: a", "secret: KEY_A")
	// The second block only reads, so the list that it shares must not change.
	tangled := withProviders("- aescbc: &a {keys: [{name: a, secret: KEY_A}]}") + "- {resources: [pods], providers: [identity: {}, aescbc: *a]}\n"
	for want, tc := range map[string]struct {
		file string
		opts RotateOptions
	}{
		"choose aescbc": {good, RotateOptions{Provider: KMSv2}},
		"cannot keep":   {good, RotateOptions{Keep: -1}},
		"anchors":       {tangled, RotateOptions{Keep: 1}},
	} {
		_, _, err := mustParse(t, tc.file).Rotate(tc.opts)
		wanted{0, "", want}.check(t, err)
	}
}

func drawBlocks(t *rapid.T) []Block {
	var blocks []Block
	for i, resource := range []string{"secrets", "*.apps", "*.*"}[:rapid.IntRange(1, 3).Draw(t, "blocks")] {
		b := Block{Resources: []string{resource}}
		for j := range rapid.IntRange(1, 5).Draw(t, "entries") {
			name := fmt.Sprintf(rapid.SampledFrom([]string{"key%d%d", "%d%d", "é], #%d'\"%d"}).Draw(t, "name"), i, j)
			switch p := rapid.SampledFrom([]Provider{AESCBC, AESCBC, AESGCM, Secretbox, KMSv2, Identity}).Draw(t, "provider"); p {
			case Identity:
				b.Entries = append(b.Entries, Entry{Key: Plaintext})
			case KMSv2:
				b.Entries = append(b.Entries, Entry{Key: Key{p, name, fingerprint([]byte("unix:///a"))}, KMS: KMS{Endpoint: "unix:///a"}})
			default:
				b.Entries = append(b.Entries, freshEntry(p, name))
			}
		}
		blocks = append(blocks, b)
	}
	return blocks
}

// drawLayout writes f again as JSON, or as YAML in mixed styles with comments.
func drawLayout(t *rapid.T, f *File) string {
	var doc yaml.Node
	if err := yaml.Unmarshal(f.Bytes(), &doc); err != nil {
		t.Fatal(err)
	}
	if indent := rapid.SampledFrom([]string{"yaml", "yaml", "yaml", "", "\t", "    "}).Draw(t, "format"); indent != "yaml" {
		var v any
		_ = doc.Decode(&v)
		data, _ := json.MarshalIndent(v, "", indent)
		if indent == "" {
			data, _ = json.Marshal(v)
		}
		return string(data)
	}
	var restyle func(*yaml.Node)
	restyle = func(n *yaml.Node) {
		for _, child := range n.Content {
			if child.Kind != yaml.ScalarNode && rapid.IntRange(0, 7).Draw(t, "flow") == 7 {
				child.Style = yaml.FlowStyle
			}
			restyle(child)
		}
	}
	restyle(doc.Content[0])
	var b strings.Builder
	enc := yaml.NewEncoder(&b)
	enc.SetIndent(rapid.IntRange(2, 5).Draw(t, "indent"))
	if rapid.Bool().Draw(t, "compact") {
		enc.CompactSeqIndent()
	}
	if err := enc.Encode(&doc); err != nil {
		t.Fatal(err)
	}
	lines := splitLines(b.String())
	for i := range lines {
		lines[i] += rapid.SampledFrom([]string{"", "", "\n", "# remark\n", "      # remark\n"}).Draw(t, "between")
	}
	return strings.Join(lines, "")
}

func TestRotateAnyLayout(t *testing.T) {
	neverDial(t)
	u := newUpstream(t)
	rapid.Check(t, func(t *rapid.T) {
		rendered, err := Render(drawBlocks(t))
		if err != nil {
			t.Fatal(err)
		}
		s := drawLayout(t, rendered)
		f := mustParse(t, s)
		for range 3 {
			opts := RotateOptions{Provider: rapid.SampledFrom([]Provider{"", AESCBC, Secretbox}).Draw(t, "to"), Keep: rapid.IntRange(0, 3).Draw(t, "keep")}
			rotated, fresh, err := f.Rotate(opts)
			if err != nil {
				t.Fatalf("%v\n%s", err, f.Bytes())
			}
			u.agree(t, rotated.Bytes())
			for pattern, before := range f.Shape().Rules {
				checkTurn(t, opts, before, rotated.Shape().Rules[pattern], fresh)
			}
			if text := string(rotated.Bytes()); rotated.Hazards() != nil || strings.Count(text, "# remark") != strings.Count(s, "# remark") ||
				json.Valid([]byte(text)) != json.Valid([]byte(s)) {
				t.Fatalf("%s\nbecame\n%s", s, text)
			}
			f = rotated
		}
	})
}

func checkTurn(t *rapid.T, opts RotateOptions, before, after, fresh []Key) {
	split := func(keys []Key) (encrypting []Key, identities int) {
		encrypting = slices.DeleteFunc(slices.Clone(keys), func(k Key) bool { return k == Plaintext })
		return encrypting, len(keys) - len(encrypting)
	}
	old, identities := split(before)
	if len(old) == 0 || opts.Provider == "" && !before[0].Provider.IsStatic() {
		if !slices.Equal(before, after) {
			t.Fatalf("%v became %v", before, after)
		}
		return
	}
	provider := opts.Provider
	if provider == "" {
		provider = before[0].Provider
	}
	kept, left := split(after[1:])
	if !slices.Contains(fresh, after[0]) || after[0].Provider != provider || left != identities || !slices.Equal(kept, old[:min(opts.Keep, len(old))]) {
		t.Fatalf("%v became %v", before, after)
	}
}
