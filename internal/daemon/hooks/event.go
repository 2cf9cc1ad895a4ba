package hooks

import (
	"fmt"
	"strings"
)

// Event describes the step that a hook runs for.
type Event struct {
	Step, Member string
	// PreviousHash is the published config's before the step, and is empty for
	// a first publish. NextHash is its hash afterwards.
	SourceHash, PreviousHash, NextHash string
	// Added, Promoted and Retired are keys, such as "aescbc/key2".
	Added, Promoted, Retired []string
}

// fact is one thing that a hook is told. Its name is that of an HTTP header.
type fact struct{ name, value string }

const factPrefix = "Keyturn-Hook-"

// variable returns the fact as an environment variable. The prefix keeps it
// apart from the variables that set keyturn's flags, as a hook may run keyturn.
func (f fact) variable() string {
	return strings.ToUpper(strings.ReplaceAll(f.name, "-", "_")) + "=" + f.value
}

func (e Event) facts(point Point) []fact {
	return []fact{
		{factPrefix + "Point", string(point)},
		{factPrefix + "Step", encode(e.Step)},
		{factPrefix + "Member", encode(e.Member)},
		{factPrefix + "Source-Hash", encode(e.SourceHash)},
		{factPrefix + "Previous-Hash", encode(e.PreviousHash)},
		{factPrefix + "Next-Hash", encode(e.NextHash)},
		{factPrefix + "Added", encode(e.Added...)},
		{factPrefix + "Promoted", encode(e.Promoted...)},
		{factPrefix + "Retired", encode(e.Retired...)},
	}
}

// encode joins values with commas. A key can be called anything, so whatever
// could split a list, a header or a careless script's word is percent-encoded.
func encode(values ...string) string {
	var b strings.Builder
	for i, value := range values {
		if i > 0 {
			b.WriteByte(',')
		}
		for _, c := range []byte(value) {
			if ('a' <= c && c <= 'z') || ('A' <= c && c <= 'Z') || ('0' <= c && c <= '9') || strings.IndexByte("-_./:+@=", c) >= 0 {
				b.WriteByte(c)
			} else {
				fmt.Fprintf(&b, "%%%02X", c)
			}
		}
	}
	return b.String()
}
