package status

import (
	"fmt"

	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// Verdict is the answer to any question that keyturn asks about a cluster or a file.
type Verdict string

// The verdicts. One is True only on evidence.
const (
	True    Verdict = "True"
	False   Verdict = "False"
	Unknown Verdict = "Unknown" // whatever had the answer could not be asked
	Note    Verdict = "Note"    // worth knowing, and fails nothing
	Skipped Verdict = "Skipped" // the question does not arise, or cannot be checked here
	Ignored Verdict = "Ignored" // False or Unknown, but the operator has said to go on
)

// Worst returns False if any verdict is, else Unknown if any is, and else True.
// One False outweighs any number of Unknowns, as it needs no more evidence.
func Worst[T any](items []T, verdict func(T) Verdict) Verdict {
	worst := True
	for _, item := range items {
		if v := verdict(item); v == False || (v == Unknown && worst == True) {
			worst = v
		}
	}
	return worst
}

// Words is how one kind of output spells verdicts. Scripts rely on the spelling.
type Words map[Verdict]string

// The spellings. Conditions have Kubernetes' own, which are the verdicts' values.
var (
	CheckWords     = Words{True: "yes", False: "no", Unknown: "unknown"}
	PreflightWords = Words{True: "passed", False: "failed", Unknown: "unknown", Skipped: "skipped", Ignored: "ignored"}
	ReportWords    = Words{True: "pass", False: "fail", Unknown: "unknown", Note: "note"}
	PremiseWords   = Words{True: "checked", False: "false", Unknown: "pending", Skipped: "assumed"}
)

// UnmarshalText reads a verdict in any spelling. The spellings share only "unknown",
// and mean the same by it.
func (v *Verdict) UnmarshalText(text []byte) error {
	*v = Verdict(text)
	for _, words := range []Words{CheckWords, PreflightWords, ReportWords, PremiseWords} {
		for verdict, word := range words {
			if word == string(text) {
				*v = verdict
			}
		}
	}
	return nil
}

// Finding is a verdict with its grounds.
type Finding struct {
	Verdict               Verdict
	Reason, Message, Hint string
}

// Finds returns a Finding with this verdict. It formats as fmt.Errorf does, and the
// hint of an error given to %w becomes the Finding's own.
func (v Verdict) Finds(reason, format string, args ...any) Finding {
	message, hint := fault.Split(fmt.Errorf(format, args...))
	return Finding{v, reason, message, hint}
}

// Because returns a Finding with this verdict, and the words of a cause.
func (v Verdict) Because(c *Cause) Finding { return Finding{v, string(c.Reason), c.Message, c.Hint} }

// WithHint returns f with what to do next.
func (f Finding) WithHint(format string, args ...any) Finding {
	f.Hint = fmt.Sprintf(format, args...)
	return f
}

// Fails reports whether the finding is False or Unknown.
func (f Finding) Fails() bool { return f.Verdict == False || f.Verdict == Unknown }
