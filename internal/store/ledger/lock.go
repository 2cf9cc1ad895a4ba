package ledger

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	// lockLife is how long a dead holder keeps the others waiting. A live one
	// gives up well before that, if it has not been able to write the lock again.
	lockLife     = 10 * time.Second
	lockPatience = 8 * time.Second
	lockRenewal  = 2 * time.Second
	lockPoll     = 500 * time.Millisecond

	lockName = "holder"
	// leasedLocks is where earlier releases keep their lock, under a lease of etcd's.
	// They do not see this one, and so may start a rewrite beside it.
	leasedLocks = "/"
)

var errLockLost = errors.New("another member has taken the lock")

// lock is a key that its holder keeps writing. It needs no lease, which kine
// cannot renew, and no two clocks have to agree: a member that has seen the same
// revision for lockLife takes the key over.
type lock struct {
	keyspace
	// mark is this holder's value. It is only ever compared.
	mark []byte
}

// Exclusively calls rewrite once no other member is inside this call, and
// cancels it if that stops being certain. Two rewrites at once would only waste work.
func (s *Store) Exclusively(ctx context.Context, rewrite func(context.Context) error) error {
	l := lock{keyspace{s, s.cluster, s.lockKey()}, []byte(rand.Text())}
	if err := l.acquire(ctx); err != nil {
		return err
	}
	held, cancel := context.WithCancel(ctx)
	var keeper wait.Group
	keeper.Start(func() {
		defer cancel()
		l.keep(held)
	})
	defer l.release(ctx)
	defer keeper.Wait()
	defer cancel()
	return rewrite(held)
}

func (l lock) acquire(ctx context.Context) error {
	var seen int64
	var seenAt time.Time
	return wait.PollUntilContextCancel(ctx, lockPoll, true, func(ctx context.Context) (bool, error) {
		if leased, err := l.List(ctx, leasedLocks); err != nil || len(leased) > 0 {
			return false, err
		}
		stored, err := l.Get(ctx, lockName)
		if err != nil {
			return false, err
		}
		if stored.Revision != seen {
			seen, seenAt = stored.Revision, time.Now()
		}
		if seen != 0 && time.Since(seenAt) < lockLife {
			return false, nil
		}
		_, err = l.Put(ctx, lockName, l.mark, seen)
		if errors.Is(err, ErrConflict) {
			return false, nil
		}
		return true, err
	})
}

// keep returns when ctx ends, or the lock may be another's.
func (l lock) keep(ctx context.Context) {
	renewed := time.Now()
	_ = wait.PollUntilContextCancel(ctx, lockRenewal, false, func(ctx context.Context) (lost bool, _ error) {
		began := time.Now()
		ctx, cancel := context.WithDeadline(ctx, renewed.Add(lockPatience))
		defer cancel()
		stored, err := l.own(ctx)
		if err == nil {
			_, err = l.Put(ctx, lockName, l.mark, stored.Revision)
		}
		if err == nil {
			renewed = began
		}
		return errors.Is(err, errLockLost) || time.Since(renewed) >= lockPatience, nil
	})
}

// own reads the lock afresh, since a write that timed out may have been stored.
func (l lock) own(ctx context.Context) (Record, error) {
	stored, err := l.Get(ctx, lockName)
	if err == nil && !bytes.Equal(stored.Data, l.mark) {
		err = errLockLost
	}
	return stored, err
}

func (l lock) release(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	if stored, err := l.own(ctx); err == nil {
		_ = l.Delete(ctx, stored) // or else it is taken over
	}
}
