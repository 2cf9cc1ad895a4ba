package config

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// withProviders returns a config for secrets whose providers start on line 6.
func withProviders(lines ...string) string {
	return header + "resources:\n- resources: [secrets]\n  providers:\n  " + strings.Join(lines, "\n  ") + "\n"
}

// withKey returns a config whose one aescbc key starts on line 8.
func withKey(lines ...string) string {
	return withProviders("- aescbc:", "    keys:", "    - "+strings.Join(lines, "\n        "))
}

// withResources returns a config with a block for each list, from line 4.
func withResources(lists ...string) string {
	s := header + "resources:\n"
	for _, list := range lists {
		s += "- {resources: [" + list + "], providers: [identity: {}]}\n"
	}
	return s
}

func withKMS(fields string) string { return withProviders("- kms: {" + fields + "}") }

// wanted is a refusal: its line, the end of its field, and part of its text.
type wanted struct {
	line        int
	field, text string
}

func (w wanted) check(t *testing.T, err error) {
	t.Helper()
	if e := checkMessage(t, err); e.Line != w.line || !strings.HasSuffix(e.Field, w.field) || !strings.Contains(e.Error(), w.text) {
		t.Errorf("want %+v, got %v", w, err)
	}
}

func TestAcceptedSamplesInEveryForm(t *testing.T) {
	neverDial(t)
	u := newUpstream(t)
	for name, s := range samples(t, "accept/*") {
		want := mustParse(t, s).Shape().Rules
		for form, data := range savedForms(s) {
			u.agree(t, data)
			if err := refusal(data); err != nil {
				t.Fatalf("%s as %s: %v", name, form, err)
			}
			if diff := cmp.Diff(want, mustParse(t, string(data)).Shape().Rules); diff != "" {
				t.Errorf("%s as %s: %s", name, form, diff)
			}
		}
	}
}

func TestRefusedSamplesInEveryForm(t *testing.T) {
	want := map[string]wanted{
		"cut-inside-key.yaml":      {10, "keys[0].secret", "truncated"},
		"duplicate-key-name.yaml":  {11, "keys[1].name", `"key1" (aescbc, for "secrets"), first used on line 9`},
		"forgotten-dash.yaml":      {13, "providers[0].identity", `its own "- "`},
		"missing-group.yaml":       {5, "resources[0].resources[0]", `did you mean "deployments.apps"?`},
		"misspelt-field.yaml":      {6, "resources[0]", `did you mean "providers"?`},
		"no-kind.yaml":             {1, "kind", "missing"},
		"no-resources.yaml":        {3, "resources", "empty"},
		"second-document.yaml":     {15, "", "first YAML document"},
		"singular-resource.yaml":   {5, "resources[0].resources[0]", `did you mean "secrets"?`},
		"unexpanded-variable.yaml": {10, "keys[0].secret", "unexpanded variable"},
	}
	for name, s := range samples(t, "refuse/*") {
		for form, data := range savedForms(s) {
			t.Run(name+"/"+form, func(t *testing.T) { want[name].check(t, refusal(data)) })
		}
	}
}

func TestParseRefusals(t *testing.T) {
	neverDial(t)
	u := newUpstream(t)
	good := withKey("name: a", "secret: KEY_A")
	const v2 = "apiVersion: v2, name: a, endpoint: 'unix:///a'"
	for name, tc := range map[string]struct {
		file string
		wanted
	}{
		"empty":              {"", wanted{1, "", "empty"}},
		"only comments":      {"# KEY_A\n", wanted{1, "", "only comments"}},
		"only a key":         {"KEY_A\n", wanted{1, "", "no fields"}},
		"doubled marker":     {"---\n---\n" + good, wanted{1, "", "first YAML document is empty"}},
		"zero bytes":         {header + "\x00\x00", wanted{3, "", "zero byte"}},
		"Latin-1":            {header + "# caf\xe9 \n" + good[len(header):], wanted{3, "", "UTF-8"}},
		"another kind":       {"apiVersion: v1\nkind: Secret\ndata: {a: KEY_A}\n", wanted{2, "kind", "not an EncryptionConfiguration"}},
		"no version":         {good[strings.Index(good, "kind"):], wanted{1, "apiVersion", "missing"}},
		"another version":    {strings.Replace(good, "/v1", "/v1beta1", 1), wanted{1, "apiVersion", "knows no"}},
		"mixed legacy":       {strings.Replace(good, "Configuration", "Config", 1), wanted{1, "apiVersion", "knows no"}},
		"internal version":   {`{"apiVersion": "apiserver.config.k8s.io/__internal", "kind": "EncryptionConfiguration", "Resources": [{"Providers": [{"KMS": {}}]}]}`, wanted{1, "apiVersion", "internal"}},
		"metadata":           {good + "metadata: {}\n", wanted{10, "", `unknown field "metadata"`}},
		"tab":                {header + "resources:\n\t- resources: []\n", wanted{4, "", "tab is used"}},
		"no-break space":     {withKey("name:\u00a0a", "secret: KEY_A"), wanted{8, "", "no-break"}},
		"code fence":         {"```yaml\n" + good + "```\n", wanted{1, "", "Markdown"}},
		"open quote":         {withKey(`name: "a`, "secret: KEY_A"), wanted{8, "", "quote is never closed"}},
		"misaligned":         {good + " - identity: {}\n", wanted{10, "", "line up"}},
		"no space":           {withKey("name: a", "secret:KEY_A"), wanted{9, "", "no space after the colon"}},
		"no space in braces": {withKey("{name: a, secret:KEY_A}"), wanted{8, "keys[0]", `no space after "secret:"`}},
		"key as field":       {withKey("name: a", "KEY_A: b"), wanted{9, "keys[0]", "not shown"}},
		"key as alias":       {withKey("name: a", "secret: *KEY_HEX"), wanted{9, "", "no anchor"}},
		"template":           {withKey("name: a", "secret: {{ KEY_A }}"), wanted{9, "secret", "template"}},
		"no dash for a key":  {withKey("name: a", "secret: KEY_A", "name: b", "secret: KEY_B"), wanted{10, "name", "already set on line 8"}},
		"misplaced field":    {withProviders("- aescbc:", "  keys: []"), wanted{7, "providers[0]", "does not belong here"}},
		"numeric name":       {withKey("name: 1", "secret: KEY_A"), wanted{8, "name", "quotes"}},
		"boolean name":       {withKey("name: no", "secret: KEY_A"), wanted{8, "name", "quotes"}},
		"no name":            {withKey("secret: KEY_A"), wanted{8, "name", "no name"}},
		"no secret":          {withKey("name: a", "secret:"), wanted{9, "secret", "no secret"}},
		"no padding":         {withKey("name: a", "secret: "+keyA[:43]), wanted{9, "secret", "base64"}},
		"URL-safe":           {withKey("name: a", "secret: "+strings.Replace(keyA, "+", "-", 1)), wanted{9, "secret", "URL-safe"}},
		"echoed":             {withKey("name: a", "secret: MDEyMzQ1Njc4OWFiY2RlZgo="), wanted{9, "secret", "echo -n"}},
		"short secretbox":    {withProviders("- secretbox: {keys: [{name: a, secret: KEY_HEX}]}"), wanted{6, "secret", "24 bytes, and secretbox needs 32"}},
		"no keys":            {withProviders("- aesgcm: {}"), wanted{6, "aesgcm.keys", "empty"}},
		"keys not a list":    {withProviders("- aesgcm: {keys: {name: a}}"), wanted{6, "keys", "must be a list"}},
		"no providers":       {withProviders(""), wanted{5, "providers", "empty"}},
		"bare identity":      {withProviders("- identity:"), wanted{6, "providers[0]", "identity: {}"}},
		"identity as text":   {withProviders("- identity"), wanted{6, "providers[0]", "must be a mapping"}},

		"unquoted wildcard": {withResources("*.*"), wanted{4, "", "quotes"}},
		"star":              {withResources("'*'"), wanted{4, "resources[0]", "'*.*'"}},
		"capitals":          {withResources("ConfigMap"), wanted{4, "resources[0]", `did you mean "configmaps"?`}},
		"extensions":        {withResources("ingresses.extensions"), wanted{4, "resources[0]", "ingresses.networking.k8s.io"}},
		"events":            {withResources("events.events.k8s.io"), wanted{4, "resources[0]", `write "events"`}},
		"any group":         {withResources("secrets.*"), wanted{4, "resources[0]", "name the group"}},
		"no REST API":       {withResources("serviceipallocations"), wanted{4, "resources[0]", "never encrypts"}},
		"listed twice":      {withResources("secrets, secrets."), wanted{4, "resources[1]", "twice"}},
		"overlap":           {withResources("secrets, '*.'"), wanted{4, "resources[1]", "overlaps"}},
		"masked by group":   {withResources("'*.'", "secrets"), wanted{5, "resources[1].resources[0]", `masked by "*."`}},
		"masked by all":     {withResources("'*.*'", "'*.apps'"), wanted{5, "resources[1].resources[0]", `masked by "*.*"`}},
		"wildcard twice":    {withResources("'*.apps'", "'*.apps'"), wanted{5, "resources[1].resources[0]", "masked"}},

		"KMS version":    {withKMS("apiVersion: v3"), wanted{6, "apiVersion", "v1 or v2"}},
		"KMS colon":      {withKMS("apiVersion: v2, name: 'a:b'"), wanted{6, "name", "colon"}},
		"KMS twice":      {withProviders("- kms: {"+v2+"}", "- kms: {"+v2+"}"), wanted{7, "name", "same name"}},
		"KMS over TCP":   {withKMS("name: a, endpoint: 'tcp://127.0.0.1:1'"), wanted{6, "endpoint", "unix://"}},
		"KMS unit":       {withKMS(v2 + ", timeout: 3"), wanted{6, "timeout", "with a unit"}},
		"KMS timeout":    {withKMS(v2 + ", timeout: 0s"), wanted{6, "timeout", "above zero"}},
		"KMS v2 cache":   {withKMS(v2 + ", cachesize: 1"), wanted{6, "cachesize", "remove"}},
		"KMS v1 cache":   {withKMS("name: a, endpoint: 'unix:///a', cachesize: 0"), wanted{6, "cachesize", "zero"}},
		"KMS field case": {withKMS(v2 + ", cacheSize: 1"), wanted{6, "kms", `did you mean "cachesize"?`}},

		"JSON comma":   {"{\n\"kind\": \"KEY_A\",\n}", wanted{3, "", "not valid JSON"}},
		"JSON comment": {"// keys\n{}", wanted{1, "", `"//" comments`}},
		"JSON cut":     {"{\n\"kind\": \"KEY_A", wanted{2, "", "cut short"}},
		"JSON twice":   {"{}\n{}", wanted{2, "", "after the end"}},
		"JSON escapes": {"\t{\"apiVersion\": \"a\\/\\ud83d\\ude00\",\n\t\"knid\": 1}", wanted{2, "", `did you mean "kind"?`}},
	} {
		t.Run(name, func(t *testing.T) {
			data := []byte(keyPlaceholders.Replace(tc.file))
			_, err := parseStrictly(data)
			tc.check(t, err)
			u.agree(t, data)
		})
	}
}

func TestBombsAreRefused(t *testing.T) {
	laughs := header + "a0: &a0 [x, x]\n"
	for i := range 60 {
		laughs += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	var names []string
	for i := range 3000 {
		names = append(names, fmt.Sprint("r", i))
	}
	for name, tc := range map[string]struct{ file, want string }{
		"nested aliases": {laughs, "aliases"},
		"UTF-16":         {string(encodings[1].encode(laughs)), "aliases"},
		// Upstream's own guard counts values, and would expand this to 5 GB.
		"long value": {header + "a: &a " + strings.Repeat("x", 500_000) + "\nb: [" + strings.Repeat("*a,", 10_000) + "]\n", "aliases"},
		"loop":       {header + "resources: &a [{<<: *a}]\n", "aliases"},
		"deep":       {strings.Repeat("[", 200_000), "nested"},
		"long list":  {withResources(strings.Join(names, ",")), "thousands"},
		"over 1 MiB": {withResources("secrets") + strings.Repeat("\n", maxSize), "1 MiB"},
	} {
		if _, err := Parse([]byte(tc.file)); !strings.Contains(checkMessage(t, err).Cause, tc.want) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestNoVerbShowsAKey(t *testing.T) {
	f := mustParse(t, withKey("name: a", "secret: KEY_A"))
	for _, v := range []any{f, *f, f.Blocks(), f.Shape()} {
		asJSON, _ := json.Marshal(v)
		if s := fmt.Sprintf("%v %+v %#v %s %s", v, v, v, v, asJSON); strings.Contains(s, keyA[:8]) {
			t.Errorf("%T shows its key: %s", v, s)
		}
	}
}
