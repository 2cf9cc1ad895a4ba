package fault

import (
	"errors"
	"fmt"
	"io/fs"
	"testing"
)

func TestSplit(t *testing.T) {
	inner := Errorf("no file: %w", fs.ErrNotExist).WithHint("make it")
	for name, c := range map[string]struct {
		err           error
		message, hint string
	}{
		"plain":             {errors.New("plain"), "plain", ""},
		"wrapped":           {fmt.Errorf("reading: %w; gave up", Unknown(inner)), "reading: no file: file does not exist; gave up", "make it"},
		"two hints":         {Wrap(inner).WithHint("or name another"), "no file: file does not exist", "or name another"},
		"joined":            {errors.Join(errors.New("first"), inner), "first\nno file: file does not exist", "make it"},
		"an empty hint":     {Wrap(inner).WithHint(""), "no file: file does not exist", "make it"},
		"a user's \"hint\"": {errors.New("key a\n  hint: b"), "key a\n  hint: b", ""},
	} {
		if message, hint := Split(c.err); message != c.message || hint != c.hint {
			t.Errorf("%s: got %q and %q, want %q and %q", name, message, hint, c.message, c.hint)
		}
	}
	if want := "no file: file does not exist\n  hint: make it"; inner.Error() != want || !errors.Is(inner, fs.ErrNotExist) {
		t.Errorf("got %q, want %q wrapping its cause", inner, want)
	}
}

func TestUnknownSurvivesWrapping(t *testing.T) {
	err := Errorf("asking: %w", Unknown(fs.ErrClosed)).WithHint("try again")
	if !IsUnknown(err) || !errors.Is(err, fs.ErrClosed) || IsUnknown(fs.ErrClosed) {
		t.Errorf("the mark is wrong on %v", err)
	}
}
