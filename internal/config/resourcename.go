package config

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/keyturn-project/keyturn/internal/config/resource"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

var (
	builtinResources = resource.Builtin()
	// builtinPlurals lists the plurals of each built-in group.
	builtinPlurals = func() map[string][]string {
		plurals := map[string][]string{}
		for _, name := range builtinResources {
			plural, group := resource.Split(name)
			plurals[group] = append(plurals[group], plural)
		}
		return plurals
	}()
	versionPrefix = regexp.MustCompile(`^v\d+((alpha|beta)\d+)?(\.|$)`)
)

// CheckResource returns an error, with a hint, if name cannot be that of one resource.
func CheckResource(name string) error {
	if strings.Contains(name, "*") {
		return fault.Errorf("there is no resource %q", name).WithHint("a wildcard works only in a config; name each resource")
	}
	if _, ok := resource.Dir(name); !ok || !canMatch(name) {
		return fault.Errorf("there is no resource %q", name).WithHint("%s", suggestResource(strings.ToLower(name)))
	}
	return nil
}

// canMatch reports whether a pattern could name something that is stored, now
// or in a later Kubernetes. When in doubt it says yes: a custom resource can be
// called almost anything.
func canMatch(pattern string) bool {
	if pattern == Everything || resource.IsBuiltin(pattern) {
		return true
	}
	plural, group := resource.Split(pattern)
	if plural != "*" && len(validation.IsDNS1035Label(plural)) > 0 {
		return false
	}
	siblings, builtinGroup := builtinPlurals[group]
	switch {
	case !builtinGroup:
		return isCustomGroup(group)
	case plural == "*":
		return true
	case group == "":
		// The core group takes no new resources; this one has lost its group.
		return false
	}
	if _, misspelt := closestPlural(plural, siblings); misspelt {
		return false
	}
	// Built-in resources are stored by plural alone, so no other group can take
	// one up, except as a custom resource.
	return strings.Contains(group, ".") || !slices.ContainsFunc(builtinResources, func(name string) bool { return strings.HasPrefix(name+".", plural+".") })
}

// isCustomGroup reports whether a CustomResourceDefinition could have group.
// "v1.apps" could, but is how kubectl spells a version of "apps".
func isCustomGroup(group string) bool {
	if _, versioned := builtinPlurals[versionPrefix.ReplaceAllString(group, "")]; versioned {
		return false
	}
	return strings.Contains(group, ".") && len(validation.IsDNS1123Subdomain(group)) == 0
}

// closestPlural returns the plural that word is the singular of, or a slip from.
func closestPlural(word string, plurals []string) (string, bool) {
	for _, guess := range []string{word, word + "s", word + "es", strings.TrimSuffix(word, "y") + "ies"} {
		if slices.Contains(plurals, guess) {
			return guess, true
		}
	}
	return closest(word, plurals, min(2, len(word)/5))
}

// suggestResource returns a hint for a name that matches nothing. It quotes
// only built-in names, never the file.
func suggestResource(name string) string {
	if len(strings.FieldsFunc(name, func(r rune) bool { return strings.ContainsRune(",; ", r) })) > 1 {
		return `give each resource a list item of its own, and line up the dashes`
	}
	if guess, ok := guessResource(strings.TrimSpace(name)); ok {
		return fmt.Sprintf("did you mean %q?", guess)
	}
	return `write the lower-case plural and its API group, with no version: "secrets", "deployments.apps", "widgets.example.com"; "kubectl api-resources" lists them`
}

func guessResource(name string) (string, bool) {
	words := strings.FieldsFunc(name, func(r rune) bool { return r == '.' || r == '/' })
	words = slices.DeleteFunc(words, func(w string) bool { return versionPrefix.MatchString(w) || w == "core" })
	if len(words) > 0 && words[0] == "*" {
		return guessWildcard(strings.Join(words[1:], "."))
	}
	plurals := make([]string, len(builtinResources))
	for i, builtin := range builtinResources {
		plurals[i], _ = resource.Split(builtin)
	}
	for _, word := range words {
		if plural, ok := closestPlural(word, plurals); ok {
			return builtinResources[slices.Index(plurals, plural)], true
		}
	}
	return "", false
}

func guessWildcard(group string) (string, bool) {
	for _, builtin := range builtinResources {
		_, candidate := resource.Split(builtin)
		first, _, _ := strings.Cut(candidate, ".")
		if _, ok := closest(group, []string{candidate, first}, 1); ok {
			return "*." + candidate, true
		}
	}
	return "", false
}
