package install

import (
	"slices"
	"strings"
)

// flagValues returns each value that a command line gives a flag.
func flagValues(args []string, name string) (values []string) {
	for i, arg := range args {
		if value, ok := strings.CutPrefix(arg, "--"+name+"="); ok {
			values = append(values, value)
		} else if arg == "--"+name && i+1 < len(args) {
			values = append(values, args[i+1])
		}
	}
	return values
}

// flagValue returns the value that counts, or "".
func flagValue(args []string, name string) string {
	values := flagValues(args, name)
	if len(values) == 0 {
		return ""
	}
	return values[len(values)-1]
}

// optionalFlag returns "--name=value", or nothing for an empty value.
func optionalFlag(name, value string) []string {
	if value == "" {
		return nil
	}
	return []string{"--" + name + "=" + value}
}

// flagName returns "" for a word that is no flag. "keyturn run" takes no arguments,
// so such a word is the value of the flag before it.
func flagName(word string) string {
	if long, ok := strings.CutPrefix(word, "--"); ok {
		name, _, _ := strings.Cut(long, "=")
		return name
	}
	if strings.HasPrefix(word, "-v") { // the one short flag
		return "v"
	}
	return ""
}

// byFlag returns the flags' names in the order of their first use, and all the words of each.
func byFlag(args []string) (names []string, words map[string][]string) {
	words = map[string][]string{}
	var current string
	for _, word := range args {
		if name := flagName(word); name != "" {
			current = name
		}
		if words[current] == nil {
			names = append(names, current)
		}
		words[current] = append(words[current], word)
	}
	return names, words
}

// mergeFlags returns the operator's flags for "keyturn run". Each that is given
// replaces the earlier one of its name in place, so that giving it again restarts
// nothing. An empty list that is not nil, or one that starts with "--", starts afresh.
func mergeFlags(earlier, given []string) (merged []string) {
	switch {
	case given == nil:
		return earlier
	case len(given) == 0:
		return nil
	case given[0] == "--":
		return given[1:]
	}
	names, words := byFlag(earlier)
	givenNames, givenWords := byFlag(given)
	for _, name := range givenNames {
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
		words[name] = givenWords[name]
	}
	for _, name := range names {
		merged = append(merged, words[name]...)
	}
	return merged
}

// StartAfresh is the hint for a flag that an earlier run may have left.
const StartAfresh = `the flags after -- are merged with the earlier run's; to start afresh, write "-- --" before them`
