package hooks

import (
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/keyturn-project/keyturn/internal/ui/text"
)

const (
	// maxOutput is how much is kept of a command's output, or read of a reply.
	maxOutput = 10 << 10
	// maxExcerpt is how much of that a message shows.
	maxExcerpt = 240
)

// output keeps the end of what a hook writes, which is where its error is.
type output struct{ tail []byte }

func (o *output) Write(p []byte) (int, error) {
	o.tail = append(o.tail, p[max(0, len(p)-maxOutput):]...)
	o.tail = o.tail[max(0, len(o.tail)-maxOutput):]
	return len(p), nil
}

var (
	// A config, a hex dump or binary data can hold a key in any shape.
	unsafeOutput = regexp.MustCompile(`(?im)secret\\*["']?\s*[:=]|EncryptionConfig|\x00|^[0-9a-f]{7,8}:? |(?:[0-9a-f]{2}[ :]+){8}`)
	token        = regexp.MustCompile(`[\w+/=-]{12,}`)
	// words is what a path, a flag or a name is made of, and a key is not.
	words = regexp.MustCompile(`^(?:(?:[A-Z]{0,12}|(?:[A-Z]?[a-z]{1,16})(?:[A-Z][a-z]{2,12}){0,3})\d{0,10}(?:[/_=-]+|$))+$`)
)

// excerpt returns the end of the output as the rest of a message: one short
// line, with all that could be a key or one of the credentials taken out.
func (o *output) excerpt(credentials ...string) string {
	s := string(o.tail)
	if len(s) == maxOutput {
		// One end has been cut, perhaps inside a key or a character.
		s = strings.TrimFunc(s, func(r rune) bool { return r > ' ' })
	}
	if !utf8.ValidString(s) || unsafeOutput.MatchString(s) {
		return ": (its output is not shown, in case it holds a key)"
	}
	s = text.Safe(strings.Join(strings.Fields(redact(s, credentials)), " "))
	if len(s) > maxExcerpt {
		s = "..." + strings.ToValidUTF8(s[len(s)-maxExcerpt:], "")
	}
	if s == "" {
		return ""
	}
	return ": " + s
}

func redact(s string, credentials []string) string {
	const mark = "[redacted]"
	for _, c := range credentials {
		s = strings.ReplaceAll(s, c, mark)
	}
	return token.ReplaceAllStringFunc(s, func(t string) string {
		if words.MatchString(t) && !strings.HasSuffix(t, "=") {
			return t
		}
		return mark
	})
}
