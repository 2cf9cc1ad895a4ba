package etcd

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// memberTimeout is how long one member gets to give its status.
const memberTimeout = 5 * time.Second

// Member is one etcd server's account of itself.
type Member struct {
	Endpoint string
	// Err is why there is no account. It is ErrOldKine, or is marked fault.Unknown.
	Err error
	// Kine has no quota, no leader and no alarms, and does not show the state of its database.
	Kine bool
	Space
	// Problems are the member's own words for its alarms, and for having no leader.
	Problems []string

	id, clusterID uint64
}

// Members asks every server of a cluster, side by side. Its endpoints come
// first, answering or not. The other members follow if they can be reached at
// the address that they advertise: each has a file of its own, and the first to
// reach its quota stops them all.
func (c *Client) Members(ctx context.Context, cluster *clientv3.Client) []Member {
	listed := cluster.Endpoints()
	asking, cancel := context.WithTimeout(ctx, memberTimeout)
	defer cancel()
	if kine, err := c.IsKine(asking, cluster); kine || errors.Is(err, ErrOldKine) {
		return []Member{{Endpoint: strings.Join(listed, ","), Err: err, Kine: true, Space: Space{Quota: -1}}}
	}
	endpoints := slices.Concat(listed, advertised(asking, cluster))
	answers := make([]Member, len(endpoints))
	var wg sync.WaitGroup
	for i, endpoint := range endpoints {
		wg.Go(func() { answers[i] = c.ask(ctx, cluster, endpoint) })
	}
	wg.Wait()

	members := slices.Clone(answers[:len(listed)])
	for _, m := range answers[len(listed):] {
		// An advertised "localhost" leads to ourselves, or to some other etcd.
		ours := slices.ContainsFunc(members, func(known Member) bool { return known.clusterID == m.clusterID })
		asked := slices.ContainsFunc(members, func(known Member) bool { return known.id == m.id })
		if m.Err == nil && ours && !asked {
			members = append(members, m)
		}
	}
	return members
}

// advertised returns an address for each member that is not among the endpoints.
func advertised(ctx context.Context, cluster *clientv3.Client) (urls []string) {
	list, err := cluster.MemberList(ctx, clientv3.WithSerializable())
	if err != nil {
		return nil // the endpoints' own answers say why
	}
	isListed := func(url string) bool { return slices.Contains(cluster.Endpoints(), url) }
	for _, m := range list.Members {
		if len(m.ClientURLs) > 0 && !slices.ContainsFunc(m.ClientURLs, isListed) {
			urls = append(urls, m.ClientURLs[0])
		}
	}
	return urls
}

func (c *Client) ask(ctx context.Context, cluster *clientv3.Client, endpoint string) Member {
	ctx, cancel := context.WithTimeout(ctx, memberTimeout)
	defer cancel()
	status, err := cluster.Status(ctx, endpoint)
	if err != nil {
		return Member{Endpoint: endpoint, Err: fault.Unknown(fmt.Errorf("etcd at %s does not answer: %w", endpoint, err))}
	}
	m := Member{
		Endpoint: endpoint, Space: Space{File: status.DbSize, InUse: status.DbSizeInUse, Quota: status.DbSizeQuota},
		Problems: status.Errors, id: status.Header.MemberId, clusterID: status.Header.ClusterId,
	}
	if m.Quota == 0 {
		m.Quota = c.quotaFromMetrics(ctx, endpoint)
	}
	if m.Quota == 0 {
		m.assumeQuota()
	}
	return m
}

// Secretive reports whether the member answers, but not to this user. Some
// releases give their status to etcd's root role alone.
func (m Member) Secretive() bool { return errors.Is(m.Err, rpctypes.ErrPermissionDenied) }

// Alarm returns the alarm under which the member refuses writes, with the way to
// clear it, or nil.
func (m Member) Alarm() error {
	raised := func(alarm etcdserverpb.AlarmType) bool {
		return slices.ContainsFunc(m.Problems, func(problem string) bool { return strings.Contains(problem, alarm.String()) })
	}
	switch {
	case raised(etcdserverpb.AlarmType_NOSPACE):
		return fault.Errorf("etcd at %s is under the alarm NOSPACE, and takes no writes: %s", m.Endpoint, m.Space).WithHint(noSpaceHint)
	case raised(etcdserverpb.AlarmType_CORRUPT):
		return fault.Errorf("etcd at %s is under the alarm CORRUPT: its members' data differ", m.Endpoint).
			WithHint(`replace the member that "etcdctl alarm list" names, then run "etcdctl alarm disarm"`)
	}
	return nil
}

// Explain names the refusals of etcd that no wait will end, with what to do. It
// returns nil for any other error. prefix is where the request read or wrote.
func Explain(err error, prefix string) error {
	switch {
	case errors.Is(err, rpctypes.ErrNoSpace):
		return fault.Errorf("it is under the alarm NOSPACE, and takes no writes: %w", err).WithHint(noSpaceHint)
	case errors.Is(err, rpctypes.ErrPermissionDenied):
		return fault.Errorf("its user may not use %s: %w", prefix, err).
			WithHint(`run "etcdctl role grant-permission ROLE --prefix=true readwrite %s" for a role of the user that the client certificate names`, text.ShellWord(prefix))
	case errors.Is(err, rpctypes.ErrRequestTooLarge):
		return fault.Errorf("what keyturn keeps under %s has outgrown one request: %w", prefix, err).
			WithHint("list fewer resources or keys in the source, or raise etcd's --max-request-bytes")
	}
	return nil
}
