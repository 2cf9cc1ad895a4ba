package preflight

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keyturn-project/keyturn/internal/fault"
	"github.com/keyturn-project/keyturn/internal/scan"
	"github.com/keyturn-project/keyturn/internal/text"
)

const (
	defaultQuota = 2 << 30
	// pageOverhead allows for etcd's own records and its part-filled pages.
	pageOverhead = 1.5
)

// member is one etcd endpoint's account of itself.
type member struct {
	endpoint string
	cluster  *clientv3.Client
	status   *clientv3.StatusResponse
	err      error
}

func (s *subject) askMembers(ctx context.Context) []member {
	var members []member
	for _, cluster := range s.Etcd.All() {
		for _, endpoint := range cluster.Endpoints() {
			asking, cancel := context.WithTimeout(ctx, askTimeout/2)
			status, err := cluster.Status(asking, endpoint)
			cancel()
			if err != nil {
				err = fault.Unknown(fmt.Errorf("etcd at %s does not answer: %w", endpoint, err))
			}
			members = append(members, member{endpoint, cluster, status, err})
		}
	}
	return members
}

func (s *subject) checkEtcdHealth(context.Context) (string, error) {
	if s.Etcd == nil {
		return "", errNoEtcd
	}
	for _, m := range s.members() {
		if m.err != nil {
			return "", m.err
		}
		if len(m.status.Errors) > 0 { // alarms, and the lack of a leader
			return "", fault.Errorf("etcd at %s reports: %s", m.endpoint, strings.Join(m.status.Errors, "; ")).
				WithHint(`see "etcdctl endpoint status" and "etcdctl alarm list"`)
		}
	}
	return text.Count(len(s.members()), "endpoint") + " with a leader and no alarm", nil
}

// scanEncrypted counts the objects that a rotation would rewrite.
func (s *subject) scanEncrypted(ctx context.Context) ([]scan.Usage, error) {
	if s.Etcd == nil {
		return nil, errNoEtcd
	}
	file, err := s.needFile()
	if err != nil {
		return nil, err
	}
	encrypted := func(resource string) bool { return resource != "" && encrypts(file.Shape(), resource) }
	result, err := scan.Run(ctx, scan.Etcd(s.Etcd), scan.Options{Config: file, Depth: scan.Prefixes, Resources: encrypted})
	if err != nil {
		return nil, fault.Unknown(err)
	}
	if result.Empty {
		return nil, fault.Errorf("etcd has nothing under %s", s.Etcd.Prefix()).WithHint("pass the API server's --etcd-servers and --etcd-prefix")
	}
	var usage []scan.Usage
	for _, u := range result.Usage {
		if encrypted(u.Resource) {
			usage = append(usage, u)
		}
	}
	return usage, nil
}

// checkEtcdQuota makes sure that every encrypted object fits a second time:
// etcd keeps the old revision until its next compaction, and stops taking
// writes, from anyone, once its file reaches the quota.
func (s *subject) checkEtcdQuota(ctx context.Context) (string, error) {
	usage, err := s.stored()
	if err != nil {
		return "", err
	}
	adds := map[*clientv3.Client]int64{}
	for _, u := range usage {
		adds[s.Etcd.For(u.Resource)] += int64(float64(u.Bytes) * pageOverhead)
	}
	var tightest string
	var leastRoom int64
	for _, m := range s.members() {
		if m.err != nil {
			return "", m.err
		}
		quota, note := m.status.DbSizeQuota, ""
		if quota <= 0 {
			if quota, err = s.quotaMetric(ctx, m.endpoint); err != nil {
				quota, note = defaultQuota, " (etcd's default; it does not show its own)"
			}
		}
		// Free pages are used before the file grows.
		size := max(m.status.DbSize, m.status.DbSizeInUse+adds[m.cluster])
		summary := fmt.Sprintf("a rewrite of about %s takes etcd at %s to %s, of a quota of %s%s",
			mebibytes(adds[m.cluster]), m.endpoint, mebibytes(size), mebibytes(quota), note)
		if size >= quota {
			return "", fault.Errorf("%s", summary).WithHint("compact and defragment etcd, or raise its --quota-backend-bytes")
		}
		if tightest == "" || quota-size < leastRoom {
			tightest, leastRoom = summary, quota-size
		}
	}
	return tightest, nil
}

// quotaMetric is for etcd before 3.6, whose status leaves the quota out.
func (s *subject) quotaMetric(ctx context.Context, endpoint string) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout/2)
	defer cancel()
	files := s.EtcdConfig
	tlsConfig, err := transport.TLSInfo{TrustedCAFile: files.CAFile, CertFile: files.CertFile, KeyFile: files.KeyFile}.ClientConfig()
	if err != nil {
		return 0, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, strings.TrimSuffix(endpoint, "/")+"/metrics", nil)
	if err != nil {
		return 0, err
	}
	resp, err := (&http.Transport{TLSClientConfig: tlsConfig, DisableKeepAlives: true}).RoundTrip(req)
	if err != nil {
		return 0, err
	}
	defer func() { _ = resp.Body.Close() }()
	for lines := bufio.NewScanner(resp.Body); lines.Scan(); {
		if value, ok := strings.CutPrefix(lines.Text(), "etcd_server_quota_backend_bytes "); ok {
			if quota, err := strconv.ParseFloat(value, 64); err == nil && quota > 0 {
				return int64(quota), nil
			}
		}
	}
	return 0, errors.New("no quota among etcd's metrics")
}

func mebibytes(n int64) string { return fmt.Sprintf("%.1f MiB", float64(n)/(1<<20)) }
