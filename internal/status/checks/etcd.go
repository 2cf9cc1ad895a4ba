package checks

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/keyturn-project/keyturn/internal/store/etcd"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// member is one etcd server, and the cluster that it is in.
type member struct {
	etcd.Member
	cluster *etcd.Cluster
}

func (s *subject) askMembers(ctx context.Context) []member {
	var members []member
	for _, cluster := range s.Etcd.All() {
		for _, m := range s.Etcd.Members(ctx, cluster) {
			members = append(members, member{m, cluster})
		}
	}
	return members
}

func (m member) isKine() bool { return m.Kine }

// silence says why a member has given no account of itself.
func (m member) silence() error {
	if m.Secretive() {
		return notApplicable(fmt.Sprintf("etcd at %s does not show its status to this user", m.Endpoint))
	}
	return m.Err
}

func (s *subject) checkEtcdHealth(context.Context) (string, error) {
	if s.Etcd == nil {
		return "", errNoEtcd
	}
	for _, m := range s.members() {
		switch {
		case m.Err != nil:
			return "", m.silence()
		case m.Alarm() != nil:
			return "", m.Alarm()
		case len(m.Problems) > 0:
			return "", fault.Errorf("etcd at %s reports: %s", m.Endpoint, strings.Join(m.Problems, "; ")).
				WithHint(`see "etcdctl endpoint status"`)
		}
	}
	etcds := slices.DeleteFunc(slices.Clone(s.members()), member.isKine)
	if len(etcds) == 0 {
		return "", notApplicable("kine has no leader and no alarms, and does not show the health of its database")
	}
	return text.Count(len(etcds), "endpoint") + " with a leader and no alarm", nil
}

// checkEtcdAccess makes sure that a daemon may keep its ledger.
func (s *subject) checkEtcdAccess(ctx context.Context) (string, error) {
	if s.Etcd == nil {
		return "", errNoEtcd
	}
	store, err := ledger.NewStore(s.Etcd)
	if err != nil {
		return "", err
	}
	return "etcd's user may read and write this cluster's keys under /keyturn/", store.CheckAccess(ctx)
}

// checkEtcdQuota makes sure that a rewrite can get on. One that does not fit at
// once pauses for each compaction, and only takes longer.
func (s *subject) checkEtcdQuota(context.Context) (string, error) {
	found, err := s.stored()
	if err != nil {
		return "", err
	}
	total, oneObject := map[*etcd.Cluster]int64{}, map[*etcd.Cluster]int64{}
	for _, u := range found.movable {
		cluster := s.Etcd.For(u.Resource)
		total[cluster] += etcd.Cost(u.Objects, u.Bytes)
		oneObject[cluster] = max(oneObject[cluster], etcd.Cost(1, u.Bytes/max(u.Objects, 1)))
	}
	spare := func(m member) int64 { return m.Room() - total[m.cluster] }
	tightest := s.members()[0]
	for _, m := range s.members() {
		switch {
		case m.Err != nil:
			return "", m.silence()
		case total[m.cluster] > 0 && m.Room() < oneObject[m.cluster]:
			return "", m.Crowded()
		case spare(m) < spare(tightest):
			tightest = m
		}
	}
	if tightest.Kine {
		return "", notApplicable("kine has no quota, and does not show how much room its database has")
	}
	verdict := "fits"
	if spare(tightest) < 0 {
		verdict = fmt.Sprintf("will pause for a compaction after every %s or so, each time for up to ten minutes,", etcd.Mebibytes(tightest.Room()))
	}
	return fmt.Sprintf("a rewrite, which needs about %s, %s in etcd at %s, where %s", etcd.Mebibytes(total[tightest.cluster]), verdict, tightest.Endpoint, tightest.Space), nil
}
