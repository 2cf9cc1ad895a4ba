package etcd

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestRoom(t *testing.T) {
	const mib = 1 << 20
	for name, tc := range map[string]struct {
		file, inUse, quota, room int64
		compactionHelps          bool
		hintStarts               string
	}{
		"half full":        {500, 500, 1000, 400, true, ""},
		"small quota":      {20, 20, 40, 12, true, ""},
		"old revisions":    {910, 910, 1000, -30, true, `run "etcdctl compact`},
		"after compaction": {910, 500, 1000, 40, true, ""},
		"only free pages":  {960, 100, 1000, -10, false, `run "etcdctl defrag`},
	} {
		m := Member{Space: Space{File: tc.file * mib, InUse: tc.inUse * mib, Quota: tc.quota * mib}}
		if m.Room() != tc.room*mib || m.CompactionHelps(mib) != tc.compactionHelps || !strings.Contains(m.Crowded().Error(), "hint: "+tc.hintStarts) {
			t.Errorf("%s: room for %s: %v", name, Mebibytes(m.Room()), m.Crowded())
		}
	}
	outgrown := Space{File: 3 << 30}
	if outgrown.assumeQuota(); outgrown.Quota != 4<<30 {
		t.Errorf("a file past the default quota: %v", outgrown)
	}
}

func TestQuotaFromMetricsOutlastsAFailedRequest(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintln(w, "# TYPE etcd_server_quota_backend_bytes gauge\netcd_server_quota_backend_bytes 4.194304e+07")
	}))
	defer server.Close()
	c, endpoint := &Client{quotas: map[string]knownQuota{}}, server.Listener.Addr().String()
	for range 2 {
		if got := c.quotaFromMetrics(t.Context(), endpoint); got != 40<<20 {
			t.Errorf("got a quota of %d", got)
		}
		server.Close()
		c.quotas[endpoint] = knownQuota{bytes: c.quotas[endpoint].bytes}
	}
}
