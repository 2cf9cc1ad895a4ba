package config

import (
	"encoding/base64"
	"slices"
	"strings"
	"testing"

	"github.com/keyturn-project/keyturn/internal/config/resource"
)

func TestHazards(t *testing.T) {
	good := withKey("name: a", "secret: KEY_A")
	second := "- resources: [secrets]\n  providers: [aescbc: {keys: [{name: a, secret: KEY_B}]}]\n"
	const typed = "correct-horse-battery-staple-123"
	for name, tc := range map[string]struct {
		file string
		wanted
	}{
		"name in two providers": {good + "  - aescbc: {keys: [{name: a, secret: KEY_B}]}\n", wanted{10, "providers[1].aescbc.keys[0].name", "duplicate"}},
		"name in two blocks":    {good + second, wanted{11, "resources[1].providers[0].aescbc.keys[0].name", "line 8"}},
		"third document":        {good + "---\n# none\n---\nKEY_B\n", wanted{13, "", "first YAML document"}},
		"broken document":       {good + "--- [\n", wanted{10, "", "first YAML document"}},
		"after an end marker":   {good + "...\n" + second, wanted{11, "", "first YAML document"}},
		"outdented rest":        {" " + strings.ReplaceAll(strings.TrimSpace(good), "\n", "\n ") + "\n" + second, wanted{10, "", "indentation"}},
		"cut in a block scalar": {strings.TrimSpace(withKey("name: a", "secret: |", "  "+keyA[:16], "  "+keyA[16:32])), wanted{9, "secret", "truncated"}},
		"name is the secret":    {withKey("name: KEY_A", "secret: KEY_A"), wanted{8, "name", "holds a secret"}},
		"name has part of it":   {withKey("name: key-"+keyA[:20], "secret: KEY_A"), wanted{8, "name", "holds a secret"}},
		"name is its bytes":     {withKey("name: "+typed, "secret: "+base64.StdEncoding.EncodeToString([]byte(typed))), wanted{8, "name", "holds a secret"}},
		"one prefix in another": {withProviders("- aescbc: {keys: [{name: prod, secret: KEY_A}, {name: 'prod:2', secret: KEY_B}]}"), wanted{6, "keys[0].name", `key "prod" also starts that of key "prod:2"`}},
		"unknown field":         {good + "metadata: {}\n", wanted{10, "", `unknown field "metadata"`}},
		"two slashes":           {withKMS("name: a, endpoint: 'unix://var/run/x'"), wanted{6, "endpoint", "two slashes"}},
		"no path":               {withKMS("name: a, endpoint: 'unix://@x'"), wanted{6, "endpoint", "abstract"}},
	} {
		t.Run(name, func(t *testing.T) {
			f := mustParse(t, tc.file)
			tc.check(t, f.Hazards(nil, mustParse(t, withResources("pods"))))
			if err := f.Hazards(nil, mustParse(t, tc.file)); err != nil {
				t.Errorf("a file that has been live is refused: %v", err)
			}
		})
	}
}

func TestNotHazards(t *testing.T) {
	good := withKey("name: a", "secret: KEY_A")
	short := withKey("name: a", "secret: KEY_HEX")
	for name, file := range map[string]string{
		"empty documents":        "---\n" + good + "---\n# nothing\n---\n...\n",
		"no final newline":       strings.TrimSpace(good),
		"short key":              short,
		"short key, then more":   short + "  - identity: {}",
		"short key with padding": strings.TrimSpace(withKey("name: a", "secret: MDEyMzQ1Njc4OWFiY2RlZg==")),
		"digest as a name":       withKey("name: KEY_HEX", "secret: KEY_A"),
		"identity twice":         withResources("secrets", "secrets"),
		"names that start alike": withProviders("- aescbc: {keys: [{name: prod, secret: KEY_A}, {name: 'prod2:1', secret: KEY_B}]}", "- aesgcm: {keys: [{name: 'prod:2', secret: KEY_C}]}"),
		"abstract socket":        withKMS("name: a, endpoint: 'unix:///@x'"),
	} {
		if err := mustParse(t, file).Hazards(); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestKeysThatHaveBeenLiveMayStay(t *testing.T) {
	for _, live := range []string{
		strings.TrimSpace(withKey("name: a", "secret: KEY_HEX")),
		withKey("name: KEY_A", "secret: KEY_A"),
		withKMS("name: a, endpoint: 'unix://var/run/x'"),
		withProviders("- aescbc: {keys: [{name: 'prod:2', secret: KEY_A}, {name: prod, secret: KEY_B}]}"),
	} {
		edited := mustParse(t, "# edited\n"+live)
		if edited.Hazards() == nil {
			t.Errorf("accepted as new:\n%s", live)
		}
		if err := edited.Hazards(mustParse(t, live)); err != nil {
			t.Error(err)
		}
	}
}

// The step between these two would hold both keys.
func TestNewNameMayNotExtendALiveOne(t *testing.T) {
	short, long := mustParse(t, withKey("name: prod", "secret: KEY_A")), mustParse(t, withKey("name: 'prod:2'", "secret: KEY_B"))
	wanted{8, "name", "also starts"}.check(t, long.Hazards(short))
	wanted{8, "name", "also starts"}.check(t, short.Hazards(long))
}

func TestWarningsAboutAnAdoptedFile(t *testing.T) {
	for file, want := range map[string][]string{
		samples(t, "adopt/*")["unknown-field.yaml"]:                                                       {`line 3: unknown field "metadata", so kube-apiserver 1.31 and later would not start`},
		withKey("name: a", "secret: KEY_A", "name: b", "secret: KEY_B"):                                   {"already set on line 8"},
		withResources("secrets, statefulsets", "configmap"):                                               {`did you mean "statefulsets.apps"?`, `did you mean "configmaps"?`},
		withProviders("- aescbc: {keys: [{name: 'prod:2', secret: KEY_A}, {name: prod, secret: KEY_B}]}"): {"also starts"},
		samples(t, "accept/*")["wildcards.yaml"]:                                                          nil,
	} {
		got := mustParse(t, file).Warnings()
		if !slices.EqualFunc(got, want, strings.Contains) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestResourceNames(t *testing.T) {
	for _, name := range append(resource.Builtin(),
		"*.*", "*.", "*.apps", "*.example.com", "secrets.", "widgets.shop.example", "secrets.v1.shop.example", "futurethings.apps",
		"futurethings.storage.k8s.io", "futurethings.future.k8s.io", "storageversionmigrations.migration.k8s.io", "networkpolicies.crd.projectcalico.org",
	) {
		if err := mustParse(t, withResources(scalar(name))).Hazards(); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
	for name, hint := range map[string]string{
		"secret": `"secrets"?`, "secerts": `"secrets"?`, "secrets.v1": `"secrets"?`, "v1/secrets": `"secrets"?`, "secrets.core": `"secrets"?`, "secrets ": `"secrets"?`,
		"deployment.apps": `"deployments.apps"?`, "deployments.v1.apps": `"deployments.apps"?`, "apps/v1/deployments": `"deployments.apps"?`,
		"cronjobs.apps": `"cronjobs.batch"?`, "networkpolicy.networking.k8s.io": `"networkpolicies.networking.k8s.io"?`, "roles.rbac": `"roles.rbac.authorization.k8s.io"?`,
		"*.app": `"*.apps"?`, "*.v1": `"*."?`, "*.rbac": `"*.rbac.authorization.k8s.io"?`, "secrets,configmaps": "of its own", "secrets - configmaps": "of its own",
		"widgets": "API group", "": "API group", "*.*.example.com": "API group", "a\x1b[2k\nb": "API group",
	} {
		t.Run(name, func(t *testing.T) {
			wanted{4, "resources[0].resources[0]", hint}.check(t, mustParse(t, withResources(scalar(name))).Hazards())
		})
	}
}
