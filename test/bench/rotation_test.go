package bench

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/test/rig"
)

// BenchmarkRotation times "keyturn rotate --keep 0" from start to exit, with
// the default drain and API servers that are left to their own polls. The two
// clusters mostly sleep, so they run side by side. See timeline for the baseline.
func BenchmarkRotation(b *testing.B) {
	began := time.Now()
	rotations := []*rotation{newRotation(b, 1), newRotation(b, 3)}
	// On average a rotation starts midway between two polls.
	time.Sleep(time.Until(began.Add(serverPoll / 2)))
	for _, r := range rotations {
		r.start(b)
	}
	for running := true; running; {
		time.Sleep(5 * time.Second)
		running = slices.ContainsFunc(rotations, func(r *rotation) bool { return !r.command.Exited() })
		for _, r := range rotations {
			r.noteReloads(b)
		}
		if time.Since(began) > 10*serverPoll {
			b.Fatal("a rotation has not ended")
		}
	}
	for _, r := range rotations {
		t := r.timeline(b)
		b.Run(fmt.Sprint("servers=", len(r.machines)), func(b *testing.B) {
			ideal, lag := t.ideal().Seconds(), t.lag().Seconds()
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(t.end.Seconds(), "total-s")
			b.ReportMetric(t.rewrite.Seconds(), "rewrite-s")
			b.ReportMetric(ideal, "unavoidable-s")
			b.ReportMetric(100*(t.end.Seconds()-ideal)/ideal, "added-%")
			b.ReportMetric(lag, "lag-s")
			b.ReportMetric(100*lag/ideal, "lag-%")
		})
	}
}

const (
	rotatedSecrets = 2_000
	secretsPrefix  = "/registry/secrets/default/"
)

// rotation is one cluster, and what has been seen of it.
type rotation struct {
	store    *testenv.Etcd
	machines []*rig.Machine
	command  *testenv.Process
	began    time.Time
	ended    chan time.Time
	rewrite  chan time.Duration
	// reloads are each server's, in order.
	reloads [][]change
}

// change is a config being published, or loaded.
type change struct {
	hash string
	at   time.Time
}

func newRotation(b *testing.B, servers int) *rotation {
	r := &rotation{
		store: testenv.StartEtcd(b, testenv.EtcdOptions{Fsync: true}),
		ended: make(chan time.Time, 1), rewrite: make(chan time.Duration, 1),
	}
	for i := range servers {
		r.machines = append(r.machines, join(b, r.store, fmt.Sprint("cp", i+1)))
		r.reloads = append(r.reloads, []change{{hash: config.Hash([]byte(firstSource))}})
	}
	r.store.LoadSecrets(testenv.Secrets{EncryptionConfig: r.machines[0].Published, Count: rotatedSecrets, Size: 1 << 10})
	return r
}

// start runs the command on the first machine, and delivers its source to the others.
func (r *rotation) start(b *testing.B) {
	go r.timeRewrite(r.store.Client.Watch(b.Context(), secretsPrefix, clientv3.WithPrefix()))
	first := r.machines[0]
	before := first.SourceHash()
	r.began = time.Now()
	r.command = testenv.Start(b, testenv.Keyturn(b), "rotate", "--keep=0", "--state-dir", first.StateDir)
	go func() {
		<-r.command.Done()
		r.ended <- time.Now()
	}()
	testenv.Eventually(b, func() error {
		if first.SourceHash() != before {
			return nil
		}
		if r.command.Exited() {
			b.Fatal(r.command.Output())
		}
		return errors.New("the source has not changed")
	})
	source, err := os.ReadFile(first.Source)
	fx.Must(b, err)
	for _, m := range r.machines[1:] {
		m.Deliver(string(source))
	}
}

// timeRewrite measures from the first write of a Secret to the last.
func (r *rotation) timeRewrite(writes clientv3.WatchChan) {
	var first time.Time
	var count int
	for batch := range writes {
		if first.IsZero() {
			first = time.Now()
		}
		if count += len(batch.Events); count >= rotatedSecrets {
			r.rewrite <- time.Since(first)
			return
		}
	}
}

// noteReloads needs to run only once between two polls, because a server says
// when it reloaded.
func (r *rotation) noteReloads(b *testing.B) {
	const controller = "apiserver_encryption_config_controller_"
	for i, m := range r.machines {
		body, err := m.API.Do(http.MethodGet, "/metrics", "")
		fx.Must(b, err)
		info, _ := series(string(body), controller+"last_config_info", "")
		_, hash, _ := strings.Cut(info, `,hash="`)
		hash, _, _ = strings.Cut(hash, `"`)
		_, seconds := series(string(body), controller+"automatic_reload_last_timestamp_seconds", `status="success"`)
		at := time.UnixMicro(int64(seconds * 1e6))
		// A page from the midst of a reload can have one without the other.
		if last := r.reloads[i][len(r.reloads[i])-1]; hash != "" && hash != last.hash && at.After(last.at) && at.After(r.began) {
			r.reloads[i] = append(r.reloads[i], change{hash, at})
		}
	}
}

// timeline checks that the rotation is complete, and says when what happened.
func (r *rotation) timeline(b *testing.B) timeline {
	if r.command.Wait() != 0 {
		b.Fatal(r.command.Output())
	}
	t := timeline{end: (<-r.ended).Sub(r.began)}
	select {
	case t.rewrite = <-r.rewrite:
	default:
		b.Fatal("not every Secret was rewritten")
	}
	for i, m := range r.machines {
		archive := statedir.OpenArchive(m.StateDir)
		var publishes []change
		for _, e := range archive.History() {
			if e.Kind == statedir.Published {
				publishes = append(publishes, change{e.Hash, e.Time})
			}
		}
		t.servers = append(t.servers, serverTimes{r.stepTimes(b, archive, publishes), r.stepTimes(b, archive, r.reloads[i])})
	}
	return t
}

// stepTimes returns when each step, or one beyond it, was first reached.
func (r *rotation) stepTimes(b *testing.B, archive *statedir.Archive, changes []change) (times [steps]time.Duration) {
	next := stage
	for _, c := range changes {
		file, ok := archive.Get(c.hash)
		if !ok {
			b.Fatalf("%s is not in the archive", c.hash)
		}
		keys := file.Shape().Keys("secrets")
		old := slices.IndexFunc(keys, func(k config.Key) bool { return k.Name == "key0" })
		reached := [steps]bool{stage: len(keys) > 1 || old < 0, promote: old != 0, retire: old < 0}
		for ; next < steps && reached[next]; next++ {
			times[next] = c.at.Sub(r.began)
		}
	}
	if next < steps {
		b.Fatalf("the old key was never retired: %v", changes)
	}
	return times
}
