package assess

import (
	"errors"
	"io/fs"
	"strings"

	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// awaitsSource reports whether this is a new machine, to which sharing is to bring a source.
func (s Snapshot) awaitsSource() bool {
	return s.Share != nil && s.Published == nil && errors.Is(s.SourceErr, fs.ErrNotExist)
}

// sharesWith reports whether all these members get this one's source by themselves.
func (s Snapshot) sharesWith(names []string) bool {
	for _, name := range names {
		if s.Share == nil || s.Share.Members[name].Time.IsZero() {
			return false
		}
	}
	return true
}

func (s Snapshot) shareWarnings(headline *status.Cause) (warnings []string) {
	if s.Share == nil {
		return nil
	}
	// A refusal comes first, and would hide that this member no longer follows the others.
	if hold := s.Share.Hold(s.SourceHash); hold != nil && hold.Reason == status.SourceConflict && headline.Reason != hold.Reason {
		warnings = append(warnings, hold.Error())
	}
	for _, err := range s.Share.Faults() {
		if !s.cutOff() && !strings.Contains(headline.Message, fault.Message(err)) {
			warnings = append(warnings, err.Error())
		}
	}
	return warnings
}
