// Package scrub takes old revisions out of etcd's database files: a compaction
// frees their pages, and a defragmentation writes a file without them. On kine
// it takes them out of the rows.
package scrub

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/keyturn-project/keyturn/internal/store/etcd"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// workTimeout bounds one member's compaction and defragmentation.
const workTimeout = 30 * time.Minute

// Options says what to scrub.
type Options struct {
	Etcd *etcd.Client
	// Apply does the work. Without it nothing is changed.
	Apply bool
	// DiskHasRoom is the operator's word that each member's disk has room for a
	// second copy of its database, which etcd does not show. Without it, Apply
	// refuses to start unless every member SurvivesFullDisk.
	DiskHasRoom bool
	// Before, if set, has for each etcd the revision before which to discard the history.
	// Otherwise that is its latest.
	Before []int64
	// Timeout bounds each look at a cluster's health.
	Timeout time.Duration
	// Scrubbed, if set, is told of each member as soon as it is done.
	Scrubbed func(Member)
	// Renew is needed to apply a scrub to kine. It writes again each encrypted object
	// that was last updated by the revision which upTo has for its store. With
	// cutShort, it also takes off any later object the mark that an earlier call may have left.
	Renew func(ctx context.Context, upTo map[*etcd.Cluster]int64, cutShort bool) error
	// Notice, if set, is told of a wait.
	Notice func(message string)
}

// Result is what was done, or would be.
type Result struct {
	Applied bool `json:"applied"`
	// Clusters has the main etcd first, then each override.
	Clusters []*Cluster `json:"clusters"`
}

// Cluster is one etcd.
type Cluster struct {
	// Revision is the one up to which history is discarded.
	Revision int64 `json:"revision"`
	// Members are in the order of their turns.
	Members []Member `json:"members"`
	// NoSpace is set if the cluster has that alarm, which a scrub does not lift.
	NoSpace bool `json:"noSpace,omitempty"`
	// Kine has no Members.
	Kine bool `json:"kine,omitempty"`

	client *clientv3.Client
}

// Member is one etcd server.
type Member struct {
	Name     string `json:"name"`
	Endpoint string `json:"endpoint"`
	Leader   bool   `json:"leader"`
	// Bytes is the size of its database, and BytesAfter that once it is Scrubbed.
	Bytes      int64 `json:"bytes"`
	BytesAfter int64 `json:"bytesAfter,omitempty"`
	Scrubbed   bool  `json:"scrubbed"`
	// Version is etcd's release.
	Version string `json:"version"`
	// SurvivesFullDisk is false if a defragmentation that runs out of disk would
	// crash the member. One needs up to Bytes of free space.
	SurvivesFullDisk bool `json:"survivesFullDisk"`

	id uint64
}

// Run scrubs each cluster, if all are healthy. With an error from part-way, it
// also returns what was done.
func Run(ctx context.Context, opts Options) (*Result, error) {
	result := &Result{Applied: opts.Apply}
	for _, client := range opts.Etcd.All() {
		cluster, err := inspectKine(ctx, opts, client)
		if cluster == nil && err == nil {
			cluster, err = inspect(ctx, client, opts.Timeout)
		}
		if err != nil {
			return nil, err
		}
		result.Clusters = append(result.Clusters, cluster)
	}
	if !opts.Apply {
		return result, nil
	}
	for _, cluster := range result.Clusters {
		for _, m := range cluster.Members {
			if err := m.checkDisk(opts); err != nil {
				return nil, err
			}
		}
	}
	if opts.Before == nil && result.HasKine() {
		var err error
		if opts.Before, err = result.Supersede(ctx, opts); err != nil {
			return nil, err
		}
	}
	for i, cluster := range result.Clusters {
		if opts.Before != nil {
			cluster.Revision = opts.Before[i]
		}
		if err := cluster.scrub(ctx, opts); err != nil {
			return result, err
		}
	}
	store, err := ledger.NewStore(opts.Etcd)
	if err != nil {
		return result, nil //nolint:nilerr // such a prefix leaves no room for records
	}
	_, err = AmendDebt(ctx, store, func(d Debt) Debt {
		if !d.Owed() && !result.HasKine() {
			return d
		}
		return d.AfterScrub(result)
	})
	if err != nil && !slices.ContainsFunc(result.Clusters, func(c *Cluster) bool { return c.NoSpace }) {
		return result, fault.Unknown(fmt.Errorf("etcd is scrubbed, but that could not be recorded for the daemons and the report: %w", err))
	}
	return result, nil
}

func (c *Cluster) scrub(ctx context.Context, opts Options) error {
	if c.Kine {
		return c.compactKine(ctx, opts)
	}
	for turn := 0; ; turn++ {
		now, err := inspect(ctx, c.client, opts.Timeout)
		if err != nil {
			return err
		}
		// The leader may have changed, and so may the members.
		c.Members = c.Members[:turn]
		for _, m := range now.Members {
			if i := slices.IndexFunc(c.Members, m.is); i >= 0 {
				c.Members[i].BytesAfter = m.Bytes
			} else {
				c.Members = append(c.Members, m)
			}
		}
		if turn == len(c.Members) {
			return nil
		}
		next := &c.Members[turn]
		if err := next.checkDisk(opts); err != nil { // it may have joined since the plan
			return err
		}
		if err := c.scrubMember(ctx, *next); err != nil {
			return fault.Unknown(fmt.Errorf("etcd member %s: %w", next.Name, err))
		}
		next.Scrubbed = true
		if opts.Scrubbed != nil {
			opts.Scrubbed(*next)
		}
	}
}

func (m Member) is(other Member) bool { return m.id == other.id }

func (m Member) checkDisk(opts Options) error {
	if m.SurvivesFullDisk || opts.DiskHasRoom {
		return nil
	}
	return fault.Unknown(fault.Errorf("etcd member %s runs %s, which crashes if its disk fills during a defragmentation, and keyturn cannot see that disk", m.Name, m.Version).
		WithHint(`check with "df" that each member's data directory has as much free as its database takes (%s on this one), then pass --disk-has-room`, etcd.Mebibytes(m.Bytes)))
}

func (c *Cluster) scrubMember(ctx context.Context, m Member) error {
	ctx, cancel := context.WithTimeout(ctx, workTimeout)
	defer cancel()
	conn, err := c.client.Dial(m.Endpoint)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	// A load balancer may give this connection to another member than the last.
	confirm := func() error {
		if _, err := identify(ctx, conn, m.Endpoint, m.id); err != nil {
			return fault.Wrap(err).WithHint("list each member's own address in --etcd-servers, and run this again")
		}
		return nil
	}
	if err := confirm(); err != nil {
		return err
	}
	// Members compact in the background, and a defragmentation copies whatever is
	// still there. A physical compaction waits for the member that it is sent to,
	// even if that answers that the revision is compacted already.
	request := &etcdserverpb.CompactionRequest{Revision: c.Revision, Physical: true}
	_, err = etcdserverpb.NewKVClient(conn).Compact(ctx, request, grpc.WaitForReady(true))
	if err != nil && !errors.Is(rpctypes.Error(err), rpctypes.ErrCompacted) {
		return fmt.Errorf("compacting: %w", rpctypes.Error(err))
	}
	if _, err := etcdserverpb.NewMaintenanceClient(conn).Defragment(ctx, &etcdserverpb.DefragmentRequest{}); err != nil {
		hint := "check that its disk has " + etcd.Mebibytes(m.Bytes) + " free, and run this again"
		if !m.SurvivesFullDisk {
			hint = "restart that member now, because etcd " + m.Version + " crashes at its next write after this; then " + hint
		}
		return fault.Errorf("defragmenting: %w", rpctypes.Error(err)).WithHint("%s", hint)
	}
	return confirm()
}
