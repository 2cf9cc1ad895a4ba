package scrub

import (
	"context"
	"errors"
	"fmt"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keyturn-project/keyturn/internal/store/etcd"
)

// MaxUnattended is the largest database that is defragmented with nobody watching. A member
// answers nothing meanwhile, which at this size is a few seconds on the disks that etcd asks for.
const MaxUnattended = 512 << 20

// Revisions returns the latest revision of each etcd, the main one first.
func Revisions(ctx context.Context, client *etcd.Client) (revisions []int64, err error) {
	for _, cluster := range client.All() {
		resp, err := cluster.Get(ctx, client.Prefix(), clientv3.WithCountOnly())
		if err != nil {
			return nil, err
		}
		revisions = append(revisions, resp.Header.Revision)
	}
	return revisions, nil
}

// Compacted reports whether each etcd has discarded its history before one of those revisions.
func Compacted(ctx context.Context, client *etcd.Client, revisions []int64) (bool, error) {
	for i, cluster := range client.All() {
		if done, err := compacted(ctx, cluster, client.Prefix(), revisions[i]); !done {
			return false, err
		}
	}
	return true, nil
}

func compacted(ctx context.Context, cluster *etcd.Cluster, key string, revision int64) (bool, error) {
	if revision <= 1 {
		return true, nil // nothing has ever been written there
	}
	_, err := cluster.Get(ctx, key, clientv3.WithCountOnly(), clientv3.WithRev(revision-1))
	if errors.Is(err, rpctypes.ErrCompacted) {
		return true, nil
	}
	return false, err
}

// CheckUnattended says why the plan is not safe to carry out with nobody watching, or returns nil.
func (r *Result) CheckUnattended() error {
	for _, cluster := range r.Clusters {
		for _, m := range cluster.Members {
			switch {
			case !m.SurvivesFullDisk:
				return fmt.Errorf("etcd %s crashes if its disk fills during a defragmentation", m.Version)
			case m.Bytes > MaxUnattended:
				return fmt.Errorf("the database of %s takes %s, and over %s a defragmentation is too long a pause", m.Name, etcd.Mebibytes(m.Bytes), etcd.Mebibytes(MaxUnattended))
			}
		}
		if cluster.NoSpace {
			return errors.New("etcd is over its quota")
		}
	}
	return nil
}
