// Package text formats values for people.
package text

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// Safe escapes whatever in s could move a terminal's cursor, reorder its text
// or start a new log line. Use it on every name that a user or a server chose.
func Safe(s string) string { return escape(s, false) }

// SafeLines is Safe for text of several lines: it lets newlines through.
func SafeLines(s string) string { return escape(s, true) }

func escape(s string, keepNewlines bool) string {
	var b strings.Builder
	for _, r := range s {
		if unicode.IsPrint(r) || (keepNewlines && r == '\n') {
			b.WriteRune(r)
			continue
		}
		b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
	}
	return b.String()
}

// Number writes n with thousands separators.
func Number[N int | int64](n N) string {
	s := strconv.FormatInt(int64(n), 10)
	for i := len(s) - 3; i > 0 && s[i-1] != '-'; i -= 3 {
		s = s[:i] + "," + s[i:]
	}
	return s
}

// Count writes "1 object" or "1,204 objects".
func Count[N int | int64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return Number(n) + " " + noun
}

// Rules writes "configmaps: identity; secrets: aescbc/key2, aescbc/key1".
func Rules(keysByPattern map[string][]string) string {
	var rules []string
	for _, pattern := range slices.Sorted(maps.Keys(keysByPattern)) {
		rules = append(rules, pattern+": "+strings.Join(keysByPattern[pattern], ", "))
	}
	return strings.Join(rules, "; ")
}

// KeyWithID writes "kms-v2/vault (key-7)", or the key alone if it has no ID.
func KeyWithID(key, id string) string {
	if id == "" {
		return key
	}
	return key + " (" + id + ")"
}

// ShortHash cuts a config's hash to the 12 digits that commands accept back.
func ShortHash(hash string) string {
	digits := strings.TrimPrefix(hash, "sha256:")
	return digits[:min(len(digits), 12)]
}

// IsHashPrefix reports whether typed names hash: in full, or by at least its
// first eight digits, with or without "sha256:".
func IsHashPrefix(typed, hash string) bool {
	digits := strings.TrimPrefix(strings.ToLower(typed), "sha256:")
	return len(digits) >= 8 && strings.HasPrefix(hash, "sha256:"+digits)
}

var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// ShellWord quotes s, if it needs that, for a command that a person will paste.
func ShellWord(s string) string {
	if plainWord.MatchString(s) {
		return s
	}
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}

// ShellLine joins words, each quoted by ShellWord.
func ShellLine(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = ShellWord(word)
	}
	return strings.Join(quoted, " ")
}
