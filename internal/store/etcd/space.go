package etcd

import (
	"bufio"
	"context"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

const (
	defaultQuota = 2 << 30
	// recordOverhead allows for a key, and etcd's own record of a revision.
	recordOverhead = 256
	// quotaLife is how long a quota is remembered. Only a restart changes it.
	quotaLife = 15 * time.Second

	defragStep  = `run "etcdctl defrag" on each member in turn`
	compactStep = `run "etcdctl compact REVISION" with the revision in "etcdctl endpoint status -w fields"`
	raiseStep   = "raise etcd's --quota-backend-bytes"
	noSpaceHint = compactStep + ", " + defragStep + `, then run "etcdctl alarm disarm"; if it is still full, ` + raiseStep
)

// Space is how full a member is, in bytes.
//
// etcd keeps an object's old revision until a compaction, which the API server
// makes every five minutes. That frees pages for later writes, and only a
// defragmentation shrinks the file. Once the file reaches the quota, free pages
// or not, the whole cluster takes no more writes.
type Space struct {
	File, InUse int64
	// Quota is negative if there is none.
	Quota int64
	// Assumed means that the member does not show its quota.
	Assumed bool
}

// Cost returns about how much space it takes to write objects of this total
// size. Pages are only part filled, and a compaction copies those that it
// removes any revision from before it frees them.
func Cost(objects, bytes int64) int64 { return 2 * (bytes + objects*recordOverhead) }

// margin is what a rewrite leaves to the cluster's own writes. A few large
// values can grow the file by megabytes, which a tenth of a small quota is not.
func (s Space) margin() int64 { return max(s.Quota/10, min(8<<20, s.Quota/5)) }

// Room returns how much may be written before the next look.
//
// The pages in use stay short of the margin. A file that has grown into the
// margin all the same has free pages too scattered to use, so the limit comes
// down by twice as much. And the file keeps half of the margin even if no free
// page is used again.
func (s Space) Room() int64 {
	if s.Quota < 0 {
		return math.MaxInt64 / 2
	}
	limit := s.Quota - s.margin()
	limit -= 2 * max(0, s.File-limit)
	return min(limit-s.InUse, s.fileRoom())
}

func (s Space) fileRoom() int64 { return s.Quota - s.margin()/2 - s.File }

// CompactionHelps reports whether freeing pages could make room for cost.
func (s Space) CompactionHelps(cost int64) bool { return cost <= s.fileRoom() }

// Crowded returns the error for a member with too little Room.
func (m Member) Crowded() error {
	return fault.Errorf("etcd at %s is too near its quota for a rewrite, which could stop all writes to the cluster: %s", m.Endpoint, m.Space).
		WithHint("%s", m.Remedy())
}

// Remedy says how to make room.
func (s Space) Remedy() string {
	remedy := defragStep + "; or " + raiseStep
	if s.InUse > s.Quota/2 {
		remedy = compactStep + ", then " + remedy
	}
	if s.Assumed {
		remedy += "; etcd shows its quota from 3.6, and before that at /metrics on its client port"
	}
	return remedy
}

func (s Space) String() string {
	return fmt.Sprintf("%s are in use, in a file of %s, with %s", Mebibytes(s.InUse), Mebibytes(s.File), s.describeQuota())
}

func (s Space) describeQuota() string {
	switch {
	case s.Quota < 0:
		return "no quota"
	case s.Assumed:
		return "an assumed quota of " + Mebibytes(s.Quota)
	}
	return "a quota of " + Mebibytes(s.Quota)
}

// Mebibytes writes a size for people.
func Mebibytes(bytes int64) string { return fmt.Sprintf("%.1f MiB", float64(bytes)/(1<<20)) }

// assumeQuota takes etcd's default, or the next round figure that the file has not outgrown.
func (s *Space) assumeQuota() {
	s.Quota, s.Assumed = defaultQuota, true
	for s.Quota <= s.File {
		s.Quota *= 2
	}
}

type knownQuota struct {
	bytes int64
	until time.Time
}

// quotaFromMetrics is for etcd before 3.6, whose status leaves the quota out.
// It returns 0 if the metrics do not tell.
func (c *Client) quotaFromMetrics(ctx context.Context, endpoint string) int64 {
	c.mu.Lock()
	known := c.quotas[endpoint]
	c.mu.Unlock()
	if time.Now().Before(known.until) {
		return known.bytes
	}
	// One failed request must not replace a small quota by the default.
	if quota := c.readQuotaMetric(ctx, endpoint); quota != 0 {
		known.bytes = quota
	}
	known.until = time.Now().Add(quotaLife)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.quotas[endpoint] = known
	return known.bytes
}

func (c *Client) readQuotaMetric(ctx context.Context, endpoint string) int64 {
	url := strings.TrimSuffix(endpoint, "/") + "/metrics"
	switch {
	case strings.Contains(url, "://"):
	case c.tls != nil:
		url = "https://" + url
	default:
		url = "http://" + url
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return 0
	}
	resp, err := (&http.Transport{TLSClientConfig: c.tls, DisableKeepAlives: true}).RoundTrip(req)
	if err != nil {
		return 0
	}
	defer func() { _ = resp.Body.Close() }()
	for lines := bufio.NewScanner(resp.Body); lines.Scan(); {
		if value, ok := strings.CutPrefix(lines.Text(), "etcd_server_quota_backend_bytes "); ok {
			quota, _ := strconv.ParseFloat(value, 64)
			return int64(quota)
		}
	}
	return 0
}
