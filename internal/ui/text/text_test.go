package text

import (
	"strings"
	"testing"
)

func TestFormatting(t *testing.T) {
	for _, c := range []struct{ got, want string }{
		{Safe("a\x1b[2J\nb\u202e é"), `a\x1b[2J\nb\u202e é`},
		{SafeLines("a\r\nb"), "a\\r\nb"},
		{Number(-123456), "-123,456"},
		{Number(999), "999"},
		{Count(1, "object"), "1 object"},
		{Count(1204, "object"), "1,204 objects"},
		{ShortHash("sha256:0123456789abcdef"), "0123456789ab"},
		{ShortHash(""), ""},
	} {
		if c.got != c.want {
			t.Errorf("got %q, want %q", c.got, c.want)
		}
	}
}

func TestIsHashPrefix(t *testing.T) {
	for typed, want := range map[string]bool{
		"01234567": true, "sha256:0123456789ABCDEF": true, "0123456": false, "": false, "sha256:": false, "12345678": false,
	} {
		if got := IsHashPrefix(typed, "sha256:0123456789abcdef"); got != want {
			t.Errorf("%q: got %v, want %v", typed, got, want)
		}
	}
}

func TestTableEscapesItsCells(t *testing.T) {
	var out strings.Builder
	Table{{"NAME", "NOTE"}, {"a\tb\nc", ""}, {"d", "\x1b[2J"}}.Print(&out)
	if want := "NAME     NOTE\na\\tb\\nc\nd        \\x1b[2J\n"; out.String() != want {
		t.Errorf("got %q, want %q", out.String(), want)
	}
}
