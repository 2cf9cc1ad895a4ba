// Package fault has the two things that any error of keyturn's may carry: a hint
// at what to do next, and the mark that keyturn could not tell.
package fault

import (
	"errors"
	"fmt"
	"strings"
)

// Hinted is an error with a hint. Its text has both, because the library's users
// print its errors as they are. Split gives the two apart.
type Hinted struct {
	err  error
	hint string
}

// Errorf is fmt.Errorf for an error that is about to be given a hint.
func Errorf(format string, args ...any) *Hinted { return Wrap(fmt.Errorf(format, args...)) }

// Wrap is Errorf for an error that exists already, and is not nil.
func Wrap(err error) *Hinted { return &Hinted{err: err} }

// Rehint is Wrap for an error whose own hints do not suit the caller. Only its text is kept.
func Rehint(err error) *Hinted { return Wrap(errors.New(Message(err))) }

// WithHint returns the error with a hint, which may be empty.
func (e *Hinted) WithHint(format string, args ...any) error {
	return &Hinted{e.err, fmt.Sprintf(format, args...)}
}

func (e *Hinted) Error() string { return e.err.Error() + e.hintLine() }
func (e *Hinted) Unwrap() error { return e.err }

func (e *Hinted) hintLine() string {
	if e.hint == "" {
		return ""
	}
	return "\n  hint: " + e.hint
}

// Split returns what err says without any of its hints, and the outermost hint.
func Split(err error) (message, hint string) {
	message = err.Error()
	for pending := []error{err}; len(pending) > 0; pending = pending[1:] {
		if e, ok := pending[0].(*Hinted); ok && e.hint != "" { //nolint:errorlint // this is the walk that errors.As makes
			message = strings.Replace(message, e.hintLine(), "", 1)
			if hint == "" {
				hint = e.hint
			}
		}
		switch e := pending[0].(type) { //nolint:errorlint // as above
		case interface{ Unwrap() error }:
			pending = append(pending, e.Unwrap())
		case interface{ Unwrap() []error }:
			pending = append(pending, e.Unwrap()...)
		}
	}
	return message, hint
}

// Message returns what err says without its hints.
func Message(err error) string {
	message, _ := Split(err)
	return message
}

type unknown struct{ error }

func (e unknown) Unwrap() error { return e.error }

// Unknown marks err as "could not tell": whatever had the answer did not give
// one. It is neither a yes nor a no, and asking again may succeed.
func Unknown(err error) error { return unknown{err} }

// IsUnknown reports whether err has that mark.
func IsUnknown(err error) bool { return errors.As(err, new(unknown)) }
