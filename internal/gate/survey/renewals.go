package survey

import (
	"cmp"
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
)

// An API server renews its identity Lease every 10 seconds.
const (
	renewalInterval = 10 * time.Second
	// renewalLife is how long a renewal counts as proof that the server writes to this etcd.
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
		r.renewed = lease.Renewed
		if r.renewed.IsZero() { // it could not be decrypted
			r.renewed = r.readAt
		}
	}
	r.readAt = now
	r.name, r.revision = name, revision
}

// couldHaveMade reports whether a renewal is from after the server's start, which can be
// a second early. One from before is another process's, which may have had other flags.
func (s Server) couldHaveMade(renewal time.Time) bool {
	return renewal.After(s.Started.Add(time.Second))
}

// judge says whether the server writes here.
func (r *Renewals) judge(server Server, now time.Time) status.Verdict {
	if server.couldHaveMade(r.renewed) && now.Sub(r.renewed) < renewalLife {
		r.missedSince = time.Time{}
		return status.True
	}
	if r.missedSince.IsZero() || r.missedSince.Before(server.Started) {
		r.missedSince = now
	}
	if server.AskedAt.Sub(r.missedSince) >= renewalPatience {
		return status.False
	}
	return status.Unknown
}

// awaitRenewal is for a command, which has seen no earlier renewals. It may be talking
// to any of the servers, so any Lease will do. One that was renewed within the last
// two intervals counts as having just advanced.
func awaitRenewal(ctx context.Context, etcd Etcd, server Server) Renewals {
	r, first := Renewals{missedSince: server.AskedAt}, map[string]int64{}
	_ = wait.PollUntilContextTimeout(ctx, 250*time.Millisecond, renewalPatience, true, func(ctx context.Context) (bool, error) {
		leases, empty, err := etcd.Leases(ctx)
		for _, lease := range leases {
			first[lease.Name] = cmp.Or(first[lease.Name], lease.Revision)
			recent := time.Since(lease.Renewed).Abs() < 2*renewalInterval && server.couldHaveMade(lease.Renewed)
			if recent || lease.Revision != first[lease.Name] {
				r.renewed = time.Now()
			}
		}
		return empty || !r.renewed.IsZero(), err
	})
	return r
}
