package ledger

import (
	"context"
	"errors"
	"time"

	"go.etcd.io/etcd/client/v3/concurrency"
	"k8s.io/apimachinery/pkg/util/wait"
)

// lockSeconds is how long a dead rewriter keeps the others waiting.
const lockSeconds = 10

// Exclusively calls rewrite once no other member is inside this call, and
// cancels it if that stops being certain. Two rewrites at once would only waste work.
func (s *Store) Exclusively(ctx context.Context, rewrite func(context.Context) error) error {
	client := s.etcd.Main()
	grant, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	lease, err := client.Grant(grant, lockSeconds)
	if err != nil {
		return s.explain(s.cluster, err)
	}
	defer func() {
		revoke, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_, _ = client.Revoke(revoke, lease.ID) // or else it runs out
	}()
	session, err := concurrency.NewSession(client, concurrency.WithLease(lease.ID), concurrency.WithContext(ctx))
	if err != nil {
		return s.explain(s.cluster, err)
	}
	defer session.Orphan()
	held := session.Ctx()
	// Mutex.Lock, once cancelled, tidies up with no deadline. TryLock does not.
	mutex := concurrency.NewMutex(session, s.lockKey())
	err = wait.PollUntilContextCancel(held, time.Second, true, func(held context.Context) (bool, error) {
		err := mutex.TryLock(held)
		if errors.Is(err, concurrency.ErrLocked) {
			return false, nil
		}
		return true, err
	})
	if err != nil {
		return s.explain(s.cluster, err)
	}
	return rewrite(held)
}
