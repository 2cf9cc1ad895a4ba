package config

import (
	"encoding/base64"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"k8s.io/apiserver/pkg/apis/apiserver"

	"github.com/keyturn-project/keyturn/internal/config/resource"
)

const (
	newKeyHint   = `make a key with "head -c 32 /dev/urandom | base64"`
	endpointHint = "write three slashes and the socket's full path, as in unix:///var/run/kms/plugin.sock"
)

// explainInvalid says why upstream's validation refused doc. It returns nil for
// a rule that it does not know.
func explainInvalid(doc *apiserver.EncryptionConfiguration) *Error {
	if len(doc.Resources) == 0 {
		return &Error{Field: "resources", Cause: "the list is missing or empty", Hint: "add a block with resources and providers; to stop encrypting, make identity its first provider"}
	}
	kmsNames := map[string]bool{}
	for i, b := range doc.Resources {
		if len(b.Resources) == 0 {
			return &Error{Field: fmt.Sprintf("resources[%d].resources", i), Cause: "the list is missing or empty", Hint: `name what this block encrypts, such as secrets, and check for a stray "-" before "providers"`}
		}
		for j, name := range b.Resources {
			if cause, hint := explainResource(name, b.Resources[:j]); cause != "" {
				return &Error{Field: resourceField(i, j), Cause: "resource " + secretsOfDocument(doc).quote(name) + " " + cause, Hint: hint}
			}
		}
		if len(b.Providers) == 0 {
			return &Error{Field: fmt.Sprintf("resources[%d].providers", i), Cause: "the list is missing or empty", Hint: `add a provider, and check for a stray "-" before "providers"`}
		}
		for j, p := range b.Providers {
			if err := explainProvider(p, kmsNames); err != nil {
				err.Field = providerField(i, j) + err.Field
				return err
			}
		}
	}
	return nil
}

func explainResource(name string, earlier []string) (cause, hint string) {
	plural, group := resource.Split(name)
	switch {
	case name != strings.ToLower(name):
		return "has capital letters", suggestResource(strings.ToLower(name))
	case name == "*":
		return "is not a valid wildcard", `write '*.' for the core group, or '*.*' for everything`
	case slices.Contains([]string{"apiserveripinfo", "serviceipallocations", "servicenodeportallocations"}, name):
		return "is internal to kube-apiserver, which never encrypts it", "remove it"
	case group == "events.k8s.io":
		return "is in a group whose objects are stored as core events", `write "events"`
	case group == "extensions":
		return "is in a group that Kubernetes has removed", suggestResource(name)
	case group == "*" && plural != "*":
		return "has a wildcard for its group only", "name the group, as in deployments.apps"
	}
	for _, other := range earlier {
		otherPlural, otherGroup := resource.Split(other)
		switch {
		case plural == otherPlural && group == otherGroup:
			return "is in the list twice", "remove one"
		case name == Everything || other == Everything || (group == otherGroup && (plural == "*" || otherPlural == "*")):
			return "overlaps with an earlier item of the list", "keep only the wildcard, or move the narrower name to an earlier block"
		}
	}
	return "", ""
}

// explainProvider returns an error whose Field continues the provider's.
func explainProvider(p apiserver.ProviderConfiguration, kmsNames map[string]bool) *Error {
	var present []string
	for name, set := range map[string]bool{"aescbc": p.AESCBC != nil, "aesgcm": p.AESGCM != nil, "secretbox": p.Secretbox != nil, "kms": p.KMS != nil, "identity": p.Identity != nil} {
		if set {
			present = append(present, name)
		}
	}
	slices.Sort(present)
	switch {
	case len(present) == 0:
		return &Error{Cause: "the item names no provider, or one with nothing under it", Hint: `write "identity: {}" with its braces, or aescbc, aesgcm, secretbox or kms with its settings`}
	case len(present) > 1:
		return &Error{
			Field: "." + present[len(present)-1], Cause: "one list item holds several providers: " + strings.Join(present, " and "),
			Hint: `start each provider with its own "- "`,
		}
	case p.KMS != nil:
		return explainKMS(p.KMS, kmsNames)
	}
	provider, keys, static := staticKeys(p)
	if static && len(keys) == 0 {
		return &Error{Field: fmt.Sprintf(".%s.keys", provider), Cause: "the list is missing or empty", Hint: "add a key with a name and a secret, or remove the provider"}
	}
	for i, k := range keys {
		if err := explainKey(provider, k); err != nil {
			err.Field = fmt.Sprintf(".%s.keys[%d].%s", provider, i, err.Field)
			return err
		}
	}
	return nil
}

func explainKey(provider Provider, k apiserver.Key) *Error {
	raw, err := base64.StdEncoding.DecodeString(k.Secret)
	badSecret := func(cause, hint string) *Error { return &Error{Field: "secret", Cause: cause, Hint: hint} }
	switch {
	case k.Name == "":
		return &Error{Field: "name", Cause: "the key has no name", Hint: `give it one, and check for a stray "-" before "secret"`}
	case k.Secret == "":
		return badSecret("the key has no secret", `check for a stray "-" before "secret", a variable that was empty, or a file that was cut short`)
	case err != nil && strings.ContainsAny(k.Secret, "$<{%"):
		return badSecret("the secret is a placeholder or an unexpanded variable, not base64", "kube-apiserver expands nothing: write the key itself into the file")
	case err != nil && strings.ContainsAny(k.Secret, " \t\u00a0"):
		return badSecret("the secret is not valid base64: it has a space in it", "write it on one line, and check the indentation of the next")
	case err != nil && strings.ContainsAny(k.Secret, "-_"):
		return badSecret(`the secret is not standard base64: it has a "-" or "_" in it`, `if it is URL-safe base64, write "+" for "-" and "/" for "_"`)
	case err != nil:
		return badSecret("the secret is not valid base64", `check that it was copied whole, with any "=" at its end; `+newKeyHint)
	case len(raw) == keySize || (provider != Secretbox && (len(raw) == 16 || len(raw) == 24)):
		return nil
	}
	sizes := "16, 24 or 32"
	if provider == Secretbox {
		sizes = "32"
	}
	hint := newKeyHint
	if len(raw)%8 == 1 && raw[len(raw)-1] == '\n' {
		hint = `its last byte is a newline: encode it with "echo -n" or "printf"`
	}
	return badSecret(fmt.Sprintf("the secret decodes to %d bytes, and %s needs %s", len(raw), provider, sizes), hint)
}

func explainKMS(k *apiserver.KMSConfiguration, names map[string]bool) *Error {
	bad := func(field, cause, hint string) *Error {
		return &Error{Field: ".kms." + field, Cause: cause, Hint: hint}
	}
	endpoint, err := url.Parse(k.Endpoint)
	switch {
	case k.APIVersion != "v1" && k.APIVersion != "v2":
		return bad("apiVersion", "the version must be v1 or v2", `write "apiVersion: v2"`)
	case k.Name == "":
		return bad("name", "the KMS provider has no name", "give it one that will never change: it is stored with every object")
	case k.APIVersion == "v2" && strings.Contains(k.Name, ":"):
		return bad("name", "the name of a KMS v2 provider cannot hold a colon", "choose another name")
	case names[k.Name]:
		return bad("name", "an earlier KMS provider has the same name", "a KMS name may appear once in a file: list all its resources in one block")
	case k.Timeout.Duration <= 0:
		return bad("timeout", "the timeout must be above zero", "write a duration such as 3s, or leave the field out")
	case k.Endpoint == "":
		return bad("endpoint", "the KMS provider has no endpoint", endpointHint)
	case err != nil || endpoint.Scheme != "unix":
		return bad("endpoint", "the endpoint is not a unix:// URL, the only kind that kube-apiserver dials", endpointHint)
	case k.APIVersion == "v2" && k.CacheSize != nil:
		return bad("cachesize", "KMS v2 has no cache size", "remove the field")
	case k.APIVersion == "v1" && *k.CacheSize == 0:
		return bad("cachesize", "the cache size cannot be zero", "write -1 to turn the cache off, or leave the field out")
	}
	names[k.Name] = true
	return nil
}
