package config

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// A slip of the keyboard can put a key anywhere in a file, and a line number
// finds a fault as well as a quotation does. So messages quote the file only
// where the text is plainly not a key, and never quote a secret, an endpoint or
// an alias.

const hiddenNote = " (not shown, in case it is a key)"

var (
	// plainWord is a field name that is safe to quote.
	plainWord = regexp.MustCompile(`^[a-z]{1,12}$`)
	base64Run = regexp.MustCompile(`[A-Za-z0-9+/=]{8,}`)
	// randomLooking matches what words and counters do not hold: several
	// capitals, or letters that keep coming back after digits.
	randomLooking = regexp.MustCompile(`[A-Z].*[A-Z]|[0-9].*[a-zA-Z].*[0-9]|=`)
)

// secrets is the base64 of every key in sight.
type secrets []string

// quote returns a name in quotes, or a note if it may hold part of a key.
func (s secrets) quote(name string) string {
	if len(name) > 100 || s.matcher(8)(name) || slices.ContainsFunc(base64Run.FindAllString(name, -1), randomLooking.MatchString) {
		return strings.TrimSpace(hiddenNote)
	}
	return strconv.Quote(name)
}

// matcher returns a test for whether a name has n characters in a row of any
// secret, in either case.
func (s secrets) matcher(n int) func(name string) bool {
	pieces := sync.OnceValue(func() map[string]bool {
		pieces := map[string]bool{}
		for _, secret := range s {
			secret = strings.ToLower(secret)
			for i := 0; i+n <= len(secret); i++ {
				pieces[secret[i:i+n]] = true
			}
		}
		return pieces
	})
	return func(name string) bool {
		name = strings.ToLower(name)
		for i := 0; i+n <= len(name); i++ {
			if pieces()[name[i:i+n]] {
				return true
			}
		}
		return false
	}
}
