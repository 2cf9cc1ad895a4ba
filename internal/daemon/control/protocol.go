// Package control is how commands talk to the daemon: HTTP and JSON over a
// socket in the state directory that only the daemon's user can open. It is
// not a public interface; the commands are.
package control

import (
	"context"
	"time"

	"github.com/keyturn-project/keyturn/internal/command/check"
	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/daemon/share"
	"github.com/keyturn-project/keyturn/internal/kube/connect"
	"github.com/keyturn-project/keyturn/internal/rotation/rewrite"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
)

// Daemon is what the socket offers, and the one definition of each call. The
// daemon fills it with its methods, and NewClient with requests for those.
//
// A function takes a context and at most one argument, and returns at most one
// result and an error. Its tag gives its name on the socket, which must stay as it
// is because a command is upgraded before its daemon, and how long it may take.
type Daemon struct {
	// Report reads the source afresh, and otherwise answers from memory.
	Report func(context.Context) (Report, error) `call:"report" limit:"10s"`
	// Refresh is Report after a pass that has asked the API server afresh.
	Refresh func(context.Context) (Report, error) `call:"refresh" limit:"1h"`
	// Approve returns the approval with the source's whole hash.
	Approve func(context.Context, Approval) (Approval, error) `call:"approve" limit:"10s"`
	// Strands scans for what the source cannot read.
	Strands func(context.Context) ([]Stranded, error) `call:"strands" limit:"1h"`
	// Check gives the daemon's verdict on a file as its source.
	Check func(context.Context, Source) (*check.Result, error) `call:"check" limit:"1h"`
	// Keys reads the record of rotations, and asks each KMS for its key ID.
	Keys func(context.Context) (Keys, error) `call:"keys" limit:"2m"`
	// BeginRotation makes a rotation the cluster's, if that record is still at the given revision.
	BeginRotation func(context.Context, Beginning) error `call:"begin-rotation" limit:"2m"`
	// AbandonRotation forgets the unfinished rotation, unless only is set and is another. It returns the one that it forgot, or nil.
	AbandonRotation func(ctx context.Context, only *ledger.Rotation) (*ledger.Rotation, error) `call:"abandon-rotation" limit:"2m"`
	// Revoke revokes every static key that has been published here and does not
	// write in next. It returns those that were not revoked before.
	Revoke func(ctx context.Context, next config.Shape) ([]string, error) `call:"revoke" limit:"2m"`
	// Route returns the steps that the daemon would take towards a source.
	Route func(ctx context.Context, source []byte) ([]status.Step, error) `call:"route" limit:"2m"`
	// AskRewrite asks for a rewrite once the source with this hash is written everywhere.
	AskRewrite func(ctx context.Context, sourceHash string) error `call:"ask-rewrite" limit:"10s"`
	// Stale scans for objects that are not under the source's write keys.
	Stale func(context.Context) (Staleness, error) `call:"stale" limit:"1h"`
	// Rescan has the daemon look at etcd again now.
	Rescan       func(context.Context) error                     `call:"rescan" limit:"10s"`
	RemoveMember func(context.Context, Removal) (Removal, error) `call:"remove-member" limit:"2m"`
	// Share describes the shared source, after taking a side if one is given.
	Share func(ctx context.Context, take share.Side) (share.Summary, error) `call:"share" limit:"2m"`
}

// Report is the daemon's status, and how it was started.
type Report struct {
	Status        status.Status `json:"status"`
	SourcePath    string        `json:"sourcePath"`
	PublishedPath string        `json:"publishedPath"`
	// OnDisk is the hash of the source at this moment, which Status may not
	// have caught up with. It is empty if the source cannot be read.
	OnDisk string `json:"onDisk"`
	// Rotations is the cluster's record, as the daemon last read it.
	Rotations ledger.Rotations `json:"rotations"`
	// ServerSilent means that the API server did not answer when it was last asked.
	ServerSilent bool `json:"serverSilent"`
	// RewriteFor is the source for which a rewrite has been asked here.
	RewriteFor string          `json:"rewriteFor"`
	Cluster    connect.Options `json:"cluster"`
	// KeyLost means that a KMS has lost a key in use, so nothing is being published.
	KeyLost bool `json:"keyLost,omitempty"`
	// Unfit, if set, says which member could not finish a rotation.
	Unfit string `json:"unfit,omitempty"`
	// MayMakeKeys means that the daemon has a recovery key, or has been told to do without.
	MayMakeKeys bool `json:"mayMakeKeys"`
	HasEtcd     bool `json:"hasEtcd"`
	HasServer   bool `json:"hasServer"`
}

// Approval grants allowances to one source.
type Approval struct {
	SourceHash string             `json:"sourceHash"`
	Allow      []status.Allowance `json:"allow"`
}

// Stranded counts the objects of one resource, under one key, that the source cannot read.
type Stranded struct {
	Resource string `json:"resource"`
	Key      string `json:"key"`
	Objects  int64  `json:"objects"`
}

// Source is a file that might be delivered.
type Source struct {
	Name string `json:"name"`
	Data []byte `json:"data"`
}

// Keys is where the write keys stand.
type Keys struct {
	Rotations ledger.Rotations `json:"rotations"`
	// Since is when their age counts from. It is zero if that is not known.
	Since time.Time `json:"since"`
	// KeyIDs has each KMS provider of the published file that answered.
	KeyIDs map[string]string `json:"keyIDs"`
}

// Beginning is a rotation, and the revision of the record that it was decided on.
type Beginning struct {
	Rotation ledger.Rotation `json:"rotation"`
	Revision int64           `json:"revision"`
}

// Staleness says whether all that is stored is under the write keys of a source.
type Staleness struct {
	SourceHash string `json:"sourceHash"`
	// Cause is nil if so.
	Cause *status.Cause `json:"cause,omitempty"`
	// Leftovers are stale, and do not count: no rewrite can move them.
	Leftovers []rewrite.Leftover `json:"leftovers,omitempty"`
}

// Removal names a member to remove.
type Removal struct {
	Name  string `json:"name"`
	Force bool   `json:"force"`
	// LastCopies, in the answer, are the retired keys that only its archive had.
	LastCopies []string `json:"lastCopies,omitempty"`
}

// failure is the body of an answer other than 200.
type failure struct {
	Message string `json:"message"`
	Hint    string `json:"hint,omitempty"`
	Unknown bool   `json:"unknown"`
}
