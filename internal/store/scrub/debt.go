package scrub

import (
	"context"
	"errors"

	"github.com/keyturn-project/keyturn/internal/store/record"
)

// DebtRecord is the name of the Debt in etcd.
const DebtRecord = "scrub"

// Debt says whether etcd's file may still hold old values of objects that have left
// plaintext or a revoked key. It is in etcd, so a restore brings it back with them.
type Debt struct {
	Version int `json:"version"`
	// Until is a revision by which all such values had been replaced, unless Exposed.
	Until int64 `json:"until,omitempty"`
	// Exposed means that at Until, some objects had yet to leave.
	Exposed bool `json:"exposed,omitempty"`
	// Scrubbed is the revision before which the last scrub left nothing.
	Scrubbed int64 `json:"scrubbed,omitempty"`
	// Revoked counts the revoked keys that have been taken into account.
	Revoked int `json:"revoked,omitempty"`
	// Renewing is set on kine while a scrub writes objects again. One that is cut short leaves it set.
	Renewing bool `json:"renewing,omitempty"`
}

var debtFormat = record.Format[Debt]{Version: 1, Subject: "the record of scrubs in etcd"}

// Owed reports whether a new snapshot may have such values.
func (d Debt) Owed() bool { return d.Exposed || d.Scrubbed < d.Until }

// AfterScan takes in a scan of all objects. An older one than d knows of changes nothing.
func (d Debt) AfterScan(revision int64, exposed bool) Debt {
	if revision >= d.Until && exposed != d.Exposed {
		d.Until, d.Exposed = revision, exposed
	}
	return d
}

// AfterRewrite takes in a rewrite that moved objects, and whose last scan was at revision.
func (d Debt) AfterRewrite(revision int64, fromPlaintext, complete bool) Debt {
	if fromPlaintext || d.Owed() {
		d.Until = max(d.Until, revision)
		d.Exposed = d.Exposed && !complete
	}
	return d
}

// AfterScrub takes in a scrub of every etcd.
func (d Debt) AfterScrub(r *Result) Debt {
	d.Scrubbed = max(d.Scrubbed, r.Clusters[0].Revision)
	return d
}

// LoadDebt reads the record. The zero Debt is none. One that is damaged counts as owed.
func LoadDebt(ctx context.Context, kv record.KV) (Debt, error) {
	debt, _, err := loadDebt(ctx, kv)
	return debt, err
}

func loadDebt(ctx context.Context, kv record.KV) (Debt, int64, error) {
	debt, revision, err := debtFormat.Load(ctx, kv, DebtRecord)
	if errors.Is(err, record.ErrDamaged) {
		return Debt{Until: revision}, revision, nil
	}
	return debt, revision, err
}

// AmendDebt stores what change makes of the record, if that differs, and returns it.
func AmendDebt(ctx context.Context, kv record.KV, change func(Debt) Debt) (Debt, error) {
	for {
		old, revision, err := loadDebt(ctx, kv)
		if err != nil {
			return old, err
		}
		next := change(old)
		if next == old {
			return old, nil
		}
		next.Version = debtFormat.Version
		if _, err := debtFormat.Swap(ctx, kv, DebtRecord, next, revision); !errors.Is(err, record.ErrConflict) {
			return next, err
		}
	}
}
