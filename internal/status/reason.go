package status

// Reason is a Cause in a word, for scripts and alerts.
type Reason string

// The reasons. docs/reference.md explains each, and a test keeps it complete.
const (
	SourceInvalid       Reason = "SourceInvalid"
	KeyNameReused       Reason = "KeyNameReused"
	KeyRevoked          Reason = "KeyRevoked"
	KeyMissing          Reason = "KeyMissing"
	KeyUnsealed         Reason = "KeyUnsealed"
	NoSafeStep          Reason = "NoSafeStep"
	UnsafeStep          Reason = "UnsafeStep"
	ApprovalNeeded      Reason = "ApprovalNeeded"
	KeyInUse            Reason = "KeyInUse"
	Leftovers           Reason = "Leftovers"
	UnknownPath         Reason = "UnknownPath"
	NoEvidence          Reason = "NoEvidence"
	EtcdUnavailable     Reason = "EtcdUnavailable"
	KMSUnhealthy        Reason = "KMSUnhealthy"
	HookFailed          Reason = "HookFailed"
	Publishing          Reason = "Publishing"
	PublishFailed       Reason = "PublishFailed"
	NotLive             Reason = "NotLive"
	Draining            Reason = "Draining"
	Rewriting           Reason = "Rewriting"
	RewriteFailed       Reason = "RewriteFailed"
	APIServerDown       Reason = "APIServerDown"
	APIServerRejects    Reason = "APIServerRejects"
	APIServerElsewhere  Reason = "APIServerElsewhere"
	ReloadOverdue       Reason = "ReloadOverdue"
	PeerPending         Reason = "PeerPending"
	PeerKeyMismatch     Reason = "PeerKeyMismatch"
	UnknownAPIServer    Reason = "UnknownAPIServer"
	Verifying           Reason = "Verifying"
	EtcdElsewhere       Reason = "EtcdElsewhere"
	EtcdOverrideMissing Reason = "EtcdOverrideMissing"
	PeersUnseen         Reason = "PeersUnseen"
	DuplicateMember     Reason = "DuplicateMember"
	LedgerRestored      Reason = "LedgerRestored"
	LedgerUnreadable    Reason = "LedgerUnreadable"
	SourceConflict      Reason = "SourceConflict"
	SourceUnshared      Reason = "SourceUnshared"
)

// LedgerInDoubt are the reasons under which the members' records are not to be believed.
var LedgerInDoubt = []Reason{DuplicateMember, LedgerRestored, LedgerUnreadable}

// IsLeftovers reports whether all that is undone is to retire the keys of values
// that no rewrite can move. That ends a rotation, and holds up no other.
func (r Reason) IsLeftovers() bool { return r == Leftovers || r == UnknownPath }

// KeepsOnlyLeftovers reports whether the member would be in sync, but for those.
func (m Member) KeepsOnlyLeftovers() bool {
	return m.Reason.IsLeftovers() && m.LiveHash != "" && m.LiveHash == m.PublishedHash
}
