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
		c.NoSpace = true // for which a scrub is the cure
	}
	var leaders []Member
	for _, listed := range list.Members {
		m, revision, err := reach(ctx, client, listed, timeout)
		if err != nil {
			return nil, unhealthy(fmt.Errorf("member %s: %w", cmp.Or(listed.Name, fmt.Sprintf("%x", listed.ID)), err))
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

// reach finds a member at one of the addresses that we were given, or else at
// one that it advertises.
func reach(ctx context.Context, client *clientv3.Client, listed *etcdserverpb.Member, timeout time.Duration) (m Member, revision int64, err error) {
	if listed.IsLearner || len(listed.ClientURLs) == 0 {
		return m, 0, errors.New("it has not finished joining")
	}
	for _, endpoint := range slices.Concat(client.Endpoints(), listed.ClientURLs) {
		if m, revision, err = probe(ctx, client, endpoint, listed, timeout); err == nil {
			return m, revision, nil
		}
	}
	return m, 0, err
}

func probe(ctx context.Context, client *clientv3.Client, endpoint string, listed *etcdserverpb.Member, timeout time.Duration) (Member, int64, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	conn, err := client.Dial(endpoint)
	if err != nil {
		return Member{}, 0, err
	}
	defer func() { _ = conn.Close() }()
	status, err := etcdserverpb.NewMaintenanceClient(conn).Status(ctx, &etcdserverpb.StatusRequest{}, grpc.WaitForReady(false))
	if err != nil {
		return Member{}, 0, fmt.Errorf("no answer at %s: %w", endpoint, rpctypes.Error(err))
	}
	if status.Header.GetMemberId() != listed.ID {
		return Member{}, 0, fmt.Errorf("another server answers at %s; list the member's own address in --etcd-servers", endpoint)
	}
	// A member answers a linearizable read only once it has caught up.
	read, err := etcdserverpb.NewKVClient(conn).Range(ctx, &etcdserverpb.RangeRequest{Key: []byte("/"), CountOnly: true})
	if err != nil {
		return Member{}, 0, fmt.Errorf("it serves no reads at %s: %w", endpoint, rpctypes.Error(err))
	}
	m := Member{Name: listed.Name, Endpoint: endpoint, Leader: status.Leader == listed.ID, Bytes: status.DbSize, id: listed.ID}
	return m, read.Header.GetRevision(), nil
}
