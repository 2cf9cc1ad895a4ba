package plan_test

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"strings"

	"github.com/keyturn-project/keyturn/internal/config"
)

// notation reads and writes configs in one line:
//
//	secrets,configmaps: new old identity; *.apps: kms:vault
//
// A bare name is an aescbc key; "gcm:", "box:", "kms:" and "kmsv1:" choose
// another provider. "old@2" has the name of "old" and another secret, or for a
// KMS another endpoint. Text after "#" becomes a comment in the file.
type notation struct {
	endpoint func(name, variant string) string
	words    map[config.Key]string
}

func newNotation(endpoint func(name, variant string) string) *notation {
	return &notation{endpoint, map[config.Key]string{}}
}

func (n *notation) parse(line string) (*config.File, error) {
	line, comment, _ := strings.Cut(line, "#")
	yaml := "#" + comment + "\napiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\nresources:\n"
	var words []string
	for block := range strings.SplitSeq(line, ";") {
		resources, keys, _ := strings.Cut(strings.TrimSpace(block), ": ")
		yaml += fmt.Sprintf("- resources: [\"%s\"]\n  providers:\n", strings.ReplaceAll(resources, ",", `", "`))
		for word := range strings.FieldsSeq(keys) {
			yaml, words = yaml+"  - "+n.provider(word)+"\n", append(words, word)
		}
	}
	f, err := config.Parse([]byte(yaml))
	if err != nil {
		return nil, err
	}
	for _, b := range f.Blocks() {
		for _, e := range b.Entries {
			n.words[e.Key], words = words[0], words[1:]
		}
	}
	return f, nil
}

func (n *notation) provider(word string) string {
	kind, rest, found := strings.Cut(word, ":")
	if !found {
		kind, rest = "", word
	}
	name, variant, _ := strings.Cut(rest, "@")
	switch {
	case word == "identity":
		return "identity: {}"
	case kind == "kms" || kind == "kmsv1":
		return fmt.Sprintf("kms: {apiVersion: %s, name: %q, endpoint: %q, timeout: 1m}", cmp.Or(kind[3:], "v2"), name, n.endpoint(name, variant))
	}
	secret := sha256.Sum256([]byte(word))
	provider := map[string]string{"": "aescbc", "gcm": "aesgcm", "box": "secretbox"}[kind]
	return fmt.Sprintf("%s: {keys: [{name: %q, secret: %q}]}", provider, name, base64.StdEncoding.EncodeToString(secret[:]))
}

func (n *notation) key(word string) (config.Key, error) {
	f, err := n.parse("secrets: " + word)
	if err != nil {
		return config.Key{}, err
	}
	return f.Shape().WriteKey("secrets"), nil
}

func (n *notation) format(f *config.File) string {
	var blocks []string
	for _, b := range f.Blocks() {
		block := strings.Join(b.Resources, ",") + ":"
		for _, e := range b.Entries {
			block += " " + cmp.Or(n.words[e.Key], e.Key.String())
		}
		blocks = append(blocks, block)
	}
	return strings.Join(blocks, "; ")
}

// sameKEK reports whether the plugins behind two KMS keys of one name read each
// other. All do, except at an endpoint called "other".
func (n *notation) sameKEK(a, b config.Key) bool {
	return strings.HasSuffix(n.words[a], "@other") == strings.HasSuffix(n.words[b], "@other")
}
