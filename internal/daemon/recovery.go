package daemon

import (
	"context"
	"time"

	"k8s.io/klog/v2"

	"github.com/keyturn-project/keyturn/internal/daemon/loop"
	"github.com/keyturn-project/keyturn/internal/recovery"
	"github.com/keyturn-project/keyturn/internal/statedir"
)

const (
	// recheckInterval is for damage that sends no event: to a file, or to a record in an etcd that is not watched.
	recheckInterval = time.Hour
	recheckRetry    = 10 * time.Second
)

func (d *daemon) sealer() recovery.Sealer {
	return recovery.Sealer{Recipients: d.Recovery.Recipients, Etcds: d.store.Places()}
}

// syncSeals seals every key in the archive, and tells the other members which of them it holds.
func (d *daemon) syncSeals(ctx context.Context) time.Duration {
	s := d.gate.Snapshot()
	if s.Published == nil {
		return loop.Idle
	}
	state := &recovery.State{Published: s.Published.Hash(), Restores: s.Restores}
	keys := state.SealArchive(ctx, d.sealer(), d.dir.Archive, s.Published)
	if !d.Recovery.Made() {
		state.Made = recovery.MadeIn(append(d.dir.History(), statedir.Unrecorded(nil, d.rotator.Rotations())...))
	}
	holdings, err := recovery.ShareHoldings(ctx, d.store, d.MemberName, keys)
	state.Holdings = holdings
	if old := d.sealed.Swap(state); state.Err != nil && ctx.Err() == nil && (old == nil || old.Err == nil) {
		klog.FromContext(ctx).Error(state.Err, "Cannot seal every key to the recovery key")
	}
	if state.Err != nil || err != nil {
		return recheckRetry
	}
	return recheckInterval
}

// syncArchive looks for archived files that have been damaged.
func (d *daemon) syncArchive(context.Context) time.Duration {
	damaged := d.dir.Verify()
	d.damaged.Store(&damaged)
	if len(damaged) > 0 {
		return recheckRetry
	}
	return recheckInterval
}

// keysOnlyWith returns the retired keys that would be lost with a member.
func (d *daemon) keysOnlyWith(ctx context.Context, member string) []string {
	s := d.gate.Snapshot()
	if s.Ledger == nil || member == d.MemberName {
		return nil
	}
	holdings, _ := recovery.ShareHoldings(ctx, d.store, d.MemberName, recovery.KeysOf(d.dir.Files()...)) // the removal will report etcd's absence
	return holdings.OnlyWith(member, s.Ledger.Names())
}
