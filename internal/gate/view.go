package gate

import (
	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/status"
)

// View is what the gate concluded last. It is never changed once made.
type View struct {
	Status status.Status
	// Published is nil before the first publish.
	Published *config.File
	// Unconfirmed is whether there is an API server that has yet to confirm Published.
	Unconfirmed bool
	Rewrite     RewriteOrder
	// ForeignChanges and Restores count since the daemon started.
	ForeignChanges, Restores int64
}

// RewriteOrder says whether to rewrite now.
type RewriteOrder struct {
	// Wanted is whether anyone asks for a rewrite.
	Wanted bool
	// AskedFor is the source, present or to come, that this member's operator has asked one for.
	AskedFor string
	// Blocked, if set, is why objects cannot be moved yet.
	Blocked *status.Cause
	// Drained means that a scan begun now has the last word.
	Drained bool
	// Config has the write keys.
	Config     *config.File
	SourceHash string
	// Serial changes when a rewrite that is complete may no longer be.
	Serial int64
}

// Same reports whether a rewrite done for one order also fulfils the other.
func (o RewriteOrder) Same(other RewriteOrder) bool {
	return o.SourceHash == other.SourceHash && o.Drained == other.Drained && o.Serial == other.Serial && (o.Blocked == nil) == (other.Blocked == nil)
}

// View returns at once, even during a pass.
func (g *Gate) View() *View { return g.view.Load() }
