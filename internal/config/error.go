package config

import (
	"errors"
	"fmt"
	"strings"

	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// Error says why a file cannot be used. It never holds key material.
type Error struct {
	// Line is 1-based, and 0 where the fault has no one place.
	Line int
	// Field is a path such as "resources[0].providers[1].aescbc", or empty.
	Field string
	// Cause says what is wrong, and Hint what to do about it.
	Cause, Hint string
}

func (e *Error) Error() string { return e.Unwrap().Error() }

// Unwrap returns the same error in the form that keyturn's other errors have.
func (e *Error) Unwrap() error {
	var b strings.Builder
	if e.Line > 0 {
		fmt.Fprintf(&b, "line %d: ", e.Line)
	}
	if e.Field != "" {
		b.WriteString(e.Field + ": ")
	}
	return fault.Errorf("%s%s", &b, e.Cause).WithHint("%s", e.Hint)
}

// withoutLine strips the line from an error about text that no user has seen.
func withoutLine(err error) error {
	if e, ok := errors.AsType[*Error](err); ok {
		e.Line = 0
	}
	return err
}
