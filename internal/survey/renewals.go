package survey

import (
	"time"

	"github.com/keyturn-project/keyturn/internal/ledger"
	"github.com/keyturn-project/keyturn/internal/status"
)

// An API server renews its identity Lease every 10 seconds.
const (
	renewalInterval = 10 * time.Second
	// renewalLife is how long a renewal speaks for an etcd.
	renewalLife = 45 * time.Second
	// renewalPatience is how long a server that answers may go without one.
	renewalPatience = 25 * time.Second
)

// Renewals is what earlier surveys saw of the API server's Lease. A copy of the
// cluster's etcd has that Lease too, so only its advance proves anything.
type Renewals struct {
	// readAt is zero before the first read. revision is 0 for no Lease.
	readAt   time.Time
	name     string
	revision int64
	// renewed is no later than the last renewal that was seen to arrive.
	renewed time.Time
	// missedSince is when a server that answers was first found without a renewal.
	missedSince time.Time
}

func (r *Renewals) read(name string, lease *ledger.Lease, now time.Time) {
	var revision int64
	if lease != nil {
		revision = lease.Revision
	}
	if lease != nil && name == r.name && !r.readAt.IsZero() && revision != r.revision {
		if r.renewed = lease.Renewed; r.renewed.IsZero() { // it could not be decrypted
			r.renewed = r.readAt
		}
	}
	r.readAt, r.name, r.revision = now, name, revision
}

// judge says whether the server writes here. A renewal from before its start is
// another process's, which may have had other flags. That start can be a second early.
func (r *Renewals) judge(server Server, now time.Time) status.PremiseState {
	if r.renewed.After(server.Started.Add(time.Second)) && now.Sub(r.renewed) < renewalLife {
		r.missedSince = time.Time{}
		return status.Checked
	}
	if r.missedSince.IsZero() || r.missedSince.Before(server.Started) {
		r.missedSince = now
	}
	if server.AskedAt.Sub(r.missedSince) >= renewalPatience {
		return status.Disproved
	}
	return status.Pending
}
