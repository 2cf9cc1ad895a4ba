package assess

import (
	"errors"
	"io/fs"

	"github.com/keyturn-project/keyturn/internal/status"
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

// shareFaults are what keeps this member from following the others. While etcd is away,
// only a conflict is listed, since the rest would repeat that etcd is away.
func (s Snapshot) shareFaults() (faults []error) {
	if s.Share == nil {
		return nil
	}
	// A refusal comes first in the headline, and would hide a conflict.
	if hold := s.Share.Hold(s.SourceHash); hold != nil && hold.Reason == status.SourceConflict {
		faults = append(faults, hold)
	}
	if s.cutOff() {
		return faults
	}
	return append(faults, s.Share.Faults()...)
}
