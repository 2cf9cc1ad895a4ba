package bench

import (
	"net"
	"net/http"
	"testing"
	"time"

	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/test/rig"
)

// BenchmarkHealthz probes, in turns, a daemon that holds 1,000 idle connections
// and one that holds none. Each probe is a new connection, as the kubelet's is.
func BenchmarkHealthz(b *testing.B) {
	const idle, samples = 1000, 2000
	start := func() *rig.Machine {
		m := rig.NewMachine(b, "cp1")
		m.Deliver(firstSource)
		m.StartDaemon()
		m.AwaitInSync()
		return m
	}
	crowded, quiet := start(), start()
	for range idle {
		conn, err := net.Dial("tcp", crowded.Addr)
		fx.Must(b, err)
		b.Cleanup(func() { _ = conn.Close() })
	}

	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	probe := func(m *rig.Machine) time.Duration {
		began := time.Now()
		resp, err := client.Get("http://" + m.Addr + "/healthz")
		fx.Must(b, err)
		if fx.Must(b, resp.Body.Close()); resp.StatusCode != http.StatusOK {
			b.Fatal(resp.Status)
		}
		return time.Since(began)
	}
	var with, without []time.Duration
	for range samples {
		with, without = append(with, probe(crowded)), append(without, probe(quiet))
	}
	if _, page, err := crowded.Get("/metrics"); err != nil {
		b.Fatal(err)
	} else if _, open := series(page, "process_open_fds", ""); open < idle {
		b.Fatalf("the idle connections timed out first: %v descriptors are open", open)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(percentileMillis(with, 50), "p50-ms")
	b.ReportMetric(percentileMillis(with, 99), "p99-ms")
	b.ReportMetric(percentileMillis(with, 50)/percentileMillis(without, 50), "x-quiet-p50")
}
