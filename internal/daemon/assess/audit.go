package assess

import (
	"fmt"
	"time"

	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/scan"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// Audit is a scan that decrypted all that is stored.
type Audit struct {
	*scan.Result
	At time.Time
	// Hash is that of the config that the objects were read with.
	Hash string
}

// currentAudit returns nil unless there is one of the published file.
func (s Snapshot) currentAudit() *Audit {
	if s.Audit == nil || s.Published == nil || s.Audit.Hash != s.Published.Hash() {
		return nil
	}
	return s.Audit
}

// Finding returns nil unless there is an audit, and it found unreadable objects.
func (a *Audit) Finding() *status.Cause {
	if a == nil || len(a.Unreadable) == 0 {
		return nil
	}
	if cause := lostCause(a.Lost); cause != nil {
		return cause
	}
	var unreadable int64
	for _, u := range a.Usage {
		unreadable += u.Unreadable
	}
	cause := status.Waiting.Because(status.KeyMissing, "the published config cannot read %s", text.Count(unreadable, "stored object"))
	if len(a.Rescues) == 0 {
		return cause.WithHint(`"keyturn scan" names them`)
	}
	hash := text.ShortHash(a.Rescues[0].Hash)
	cause.Message += fmt.Sprintf("; archived config %s has their key %s", hash, a.Rescues[0].Key)
	return cause.WithHint(`get it with "keyturn history %s --write FILE", and add the key to the source`, hash)
}
