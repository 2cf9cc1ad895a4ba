package bench

import (
	"io"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/test/rig"
)

// BenchmarkSealing compares a daemon that has a post-quantum recovery key with one that
// has none, each on an etcd of its own.
func BenchmarkSealing(b *testing.B) {
	start := func(b *testing.B) (with, without *rig.Machine) {
		with = join(b, testenv.StartEtcd(b, testenv.EtcdOptions{Fsync: true}), "cp1")
		without = join(b, testenv.StartEtcd(b, testenv.EtcdOptions{Fsync: true}), "cp1", "--recovery-key=none")
		fx.Contains(b, with.AwaitCondition(status.Recoverable, status.True).Message, "SHA256:")
		b.ReportMetric(0, "ns/op")
		return with, without
	}

	// Every edit brings in a new key, as no other kind seals anything.
	b.Run("publish", func(b *testing.B) {
		with, without := start(b)
		var sealing, plain []time.Duration
		// The API servers confirm none of these, so more would grow the ledger beyond a real one.
		for n := range 11 {
			time.Sleep(time.Second) // for what the other daemon does after its publish
			sealing = append(sealing, publishEdit(b, with, 10*n))
			time.Sleep(time.Second)
			plain = append(plain, publishEdit(b, without, 10*n))
		}
		b.ReportMetric(percentileMillis(sealing, 50), "p50-ms")
		b.ReportMetric(percentileMillis(plain, 50), "unsealed-p50-ms")
		b.ReportMetric(percentileMillis(sealing, 50)-percentileMillis(plain, 50), "added-p50-ms")
	})

	b.Run("idle", func(b *testing.B) {
		with, without := start(b)
		sealing, plain := countRequests(b, with), countRequests(b, without)
		time.Sleep(30 * time.Second) // for the start-up scans to end
		sealing.Store(0)
		plain.Store(0)
		time.Sleep(2 * time.Minute)
		b.ReportMetric(float64(sealing.Load())/2, "requests/min")
		b.ReportMetric(float64(plain.Load())/2, "unsealed-requests/min")
	})
}

// countRequests restarts a daemon behind a proxy that counts its calls to etcd.
func countRequests(b *testing.B, m *rig.Machine) *atomic.Int64 {
	listener, err := net.Listen("tcp", testenv.Addr(b))
	fx.Must(b, err)
	b.Cleanup(func() { _ = listener.Close() })
	requests := new(atomic.Int64)
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			counted, counter := io.Pipe()
			go countHeaders(counted, requests)
			go relay(teeConn{client, io.TeeReader(client, counter)}, strings.TrimPrefix(m.API.Etcd.Endpoints[0], "http://"), 0)
		}
	}()
	m.Daemon.Stop()
	i := slices.IndexFunc(m.Flags, func(flag string) bool { return strings.HasPrefix(flag, "--etcd-servers=") })
	m.Flags[i] = "--etcd-servers=http://" + listener.Addr().String()
	m.StartDaemon()
	m.AwaitInSync()
	return requests
}

type teeConn struct {
	net.Conn
	reader io.Reader
}

func (c teeConn) Read(p []byte) (int, error) { return c.reader.Read(p) }

// countHeaders reads a client's side of HTTP/2, where each call starts with one frame of headers.
func countHeaders(stream io.Reader, count *atomic.Int64) {
	const prefaceSize, headersFrame = 24, 1
	var header [9]byte
	for skip := int64(prefaceSize); ; skip = int64(header[0])<<16 | int64(header[1])<<8 | int64(header[2]) {
		if _, err := io.CopyN(io.Discard, stream, skip); err != nil {
			return
		}
		if _, err := io.ReadFull(stream, header[:]); err != nil {
			return
		}
		if header[3] == headersFrame {
			count.Add(1)
		}
	}
}
