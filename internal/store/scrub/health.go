package scrub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// inspect describes a cluster that can spare a member for a while: all vote, and
// each has caught up with a leader. The leader comes last.
func inspect(ctx context.Context, client *clientv3.Client, timeout time.Duration) (*Cluster, error) {
	listCtx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	list, err := client.MemberList(listCtx)
	var alarms *clientv3.AlarmResponse
	if err == nil {
		alarms, err = client.AlarmList(listCtx)
	}
	if err != nil {
		return nil, fault.Unknown(fault.Errorf("etcd at %s did not list its members and alarms: %w", strings.Join(client.Endpoints(), ","), err).
			WithHint("check that it is up and has a quorum, and that the --etcd-* flags are the API server's"))
	}
	c := &Cluster{client: client}
	for _, alarm := range alarms.Alarms {
		if alarm.Alarm != etcdserverpb.AlarmType_NOSPACE {
			return nil, unhealthy(fmt.Errorf("member %x has raised the alarm %s", alarm.MemberID, alarm.Alarm))
		}
		c.NoSpace = true // no obstacle: a scrub is what frees the space
	}
	var leaders []Member
	for _, listed := range list.Members {
		if listed.IsLearner || len(listed.ClientURLs) == 0 {
			return nil, unhealthy(fmt.Errorf("member %s has not finished joining", cmp.Or(listed.Name, fmt.Sprintf("%x", listed.ID))))
		}
		m, revision, err := reach(ctx, client, listed, len(list.Members), timeout)
		if err != nil {
			return nil, fault.Unknown(fault.Errorf("could not reach etcd member %s, so it is not safe to pause any: %w", listed.Name, err).
				WithHint(`see "etcdctl endpoint status --cluster"; if the member is well, list each member's own address in --etcd-servers, and no load balancer`))
		}
		c.Revision = max(c.Revision, revision)
		if m.Leader {
			leaders = append(leaders, m)
		} else {
			c.Members = append(c.Members, m)
		}
	}
	if len(leaders) != 1 {
		return nil, unhealthy(errors.New("it is electing a leader"))
	}
	slices.SortFunc(c.Members, func(a, b Member) int { return strings.Compare(a.Name, b.Name) })
	c.Members = append(c.Members, leaders...)
	return c, nil
}

func unhealthy(cause error) error {
	return fault.Errorf("etcd is not healthy enough to pause a member: %w", cause).
		WithHint(`see "etcdctl endpoint status --cluster", and run this again once every member is well; to repeat a scrub is harmless`)
}

// reach finds a member, one of size, at an address that it advertises or that we
// were given. If we were given too few for each to have its own, those may be
// load balancers, so they come last.
func reach(ctx context.Context, client *clientv3.Client, listed *etcdserverpb.Member, size int, timeout time.Duration) (Member, int64, error) {
	endpoints := slices.Concat(listed.ClientURLs, client.Endpoints())
	if len(client.Endpoints()) >= size {
		endpoints = slices.Concat(client.Endpoints(), listed.ClientURLs)
	}
	var failures []string
	for _, endpoint := range endpoints {
		m, revision, err := probe(ctx, client, endpoint, listed, timeout)
		if err == nil {
			return m, revision, nil
		}
		failures = append(failures, err.Error())
	}
	return Member{}, 0, errors.New(strings.Join(slices.Compact(failures), "; "))
}

// identityChecks is enough questions to expose a proxy that spreads the requests
// of one connection over several members.
const identityChecks = 8

// identify returns the status of the member with this ID, if it alone answers on conn.
func identify(ctx context.Context, conn *grpc.ClientConn, endpoint string, id uint64) (status *etcdserverpb.StatusResponse, err error) {
	for range identityChecks {
		status, err = etcdserverpb.NewMaintenanceClient(conn).Status(ctx, &etcdserverpb.StatusRequest{}, grpc.WaitForReady(false))
		if err != nil {
			return nil, fmt.Errorf("no answer at %s: %w", endpoint, rpctypes.Error(err))
		}
		if status.Header.GetMemberId() != id {
			return nil, fmt.Errorf("another member answers at %s", endpoint)
		}
	}
	return status, nil
}

// survivesFullDisk reports whether a release of etcd goes on working after a
// defragmentation that ran out of disk. The others panic at their next write.
func survivesFullDisk(release string) bool {
	v, err := version.ParseGeneric(release)
	if err != nil {
		return false
	}
	return v.AtLeast(version.MustParseGeneric("3.5.17")) || v.Major() == 3 && v.Minor() == 4 && v.Patch() >= 35
}

func probe(ctx context.Context, client *clientv3.Client, endpoint string, listed *etcdserverpb.Member, timeout time.Duration) (Member, int64, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	conn, err := client.Dial(endpoint)
	if err != nil {
		return Member{}, 0, err
	}
	defer func() { _ = conn.Close() }()
	status, err := identify(ctx, conn, endpoint, listed.ID)
	if err != nil {
		return Member{}, 0, err
	}
	// A member answers a linearizable read only once it has caught up.
	read, err := etcdserverpb.NewKVClient(conn).Range(ctx, &etcdserverpb.RangeRequest{Key: []byte("/"), CountOnly: true})
	if err != nil {
		return Member{}, 0, fmt.Errorf("it serves no reads at %s: %w", endpoint, rpctypes.Error(err))
	}
	m := Member{
		Name: listed.Name, Endpoint: endpoint, Leader: status.Leader == listed.ID, Bytes: status.DbSize,
		Version: status.Version, SurvivesFullDisk: survivesFullDisk(status.Version), id: listed.ID,
	}
	return m, read.Header.GetRevision(), nil
}
