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

// Daemon is what the socket offers. Client is the same from outside the process.
type Daemon interface {
	// Report reads the source afresh, and otherwise answers from memory.
	Report(context.Context) (Report, error)
	// Refresh is Report after a pass that has asked the API server afresh.
	Refresh(context.Context) (Report, error)
	// Approve returns the approval with the source's whole hash.
	Approve(context.Context, Approval) (Approval, error)
	// Strands scans for what the source cannot read.
	Strands(context.Context) ([]Stranded, error)
	// Check gives the daemon's verdict on a file as its source.
	Check(context.Context, Source) (*check.Result, error)
	// Keys reads the record of rotations, and asks each KMS for its key ID.
	Keys(context.Context) (Keys, error)
	// SwapRotations replaces that record, if it is still at the given revision.
	SwapRotations(context.Context, ledger.Rotations) error
	// Revoke revokes every static key that has been published here and does not
	// write in next. It returns those that were not revoked before.
	Revoke(ctx context.Context, next config.Shape) ([]string, error)
	// Route returns the steps that the daemon would take towards a source.
	Route(ctx context.Context, source []byte) ([]status.Step, error)
	// AskRewrite asks for a rewrite once the source with this hash is written everywhere.
	AskRewrite(ctx context.Context, sourceHash string) error
	// Stale scans for objects that are not under the source's write keys.
	Stale(context.Context) (Staleness, error)
	// Rescan has the daemon look at etcd again now.
	Rescan(context.Context) error
	RemoveMember(context.Context, Removal) error
	// Share describes the shared source, after taking a side if one is given.
	Share(ctx context.Context, take share.Side) (share.Summary, error)
}

// none is the argument or result of a call that has none.
type none struct{}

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
	KeyLost   bool `json:"keyLost,omitempty"`
	HasEtcd   bool `json:"hasEtcd"`
	HasServer bool `json:"hasServer"`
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
}

// failure is the body of an answer other than 200.
type failure struct {
	Message string `json:"message"`
	Hint    string `json:"hint,omitempty"`
	Unknown bool   `json:"unknown"`
}
