package simulation

import (
	"context"
	"time"

	"github.com/keyturn-project/keyturn/internal/kube/apiserver"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
)

// server is a kube-apiserver.
type server struct {
	*machine
	reportsHash bool
	// runs is nil while it is down, and loading is set during a reload.
	runs, loading *behaviour
	// due is when the reload ends, or else the next poll.
	due             time.Time
	booted, stopped time.Time
	// started is the start that it reports.
	started           time.Time
	reloads, failures int64
	// legacy servers have yet to be told of the published file.
	legacy         bool
	rejects, muted bool
	// promised is set once its first file has been reserved while it was down.
	promised bool
}

// start starts a server that is down, if it has a file that it can start from.
func (s *server) start() {
	switch {
	case s.runs != nil, s.now.Before(s.booted.Add(3 * time.Second)):
		return
	case s.otherFile != nil:
		s.runs, s.legacy = s.otherFile, false
	case s.disk.valid != nil && !s.rejects:
		s.runs, s.legacy = s.disk.valid, false
	case s.legacy && s.disk.written == 0 && !s.daemon.busy() && !s.promised:
		s.runs = unencrypted
	default:
		return
	}
	s.booted, s.started, s.reloads, s.failures = s.now, s.now.Add(-s.upTo(time.Second)), 0, 0
	s.due, s.etcd.used = s.now.Add(s.upTo(time.Minute)+1), true
	s.logf("API server starts with %v", brief{s.runs.file})
}

func (s *server) stop() {
	if s.runs == nil {
		return
	}
	s.write()
	if s.disk.written == 0 && len(s.disk.record.Tracked.Running) == 0 {
		s.land(func(w write) bool { return w.from == s }) // keyturn has never seen it, and cannot wait for it
	}
	s.runs, s.loading, s.stopped = nil, nil, s.now
	s.logf("API server stops")
}

// write begins a write, which more often than in life takes all the time it may.
func (s *server) write() {
	if s.runs == nil {
		return
	}
	r, delay := pick(s.world, []int{0, 0, 1, 2}), drain
	if s.chance(50) {
		delay = s.upTo(drain) + 1
	}
	s.inFlight = append(s.inFlight, write{s, r, s.rand.IntN(2), s.runs.writes[r], s.now.Add(delay)})
}

// tick ends the reload in progress, or polls the file.
func (s *server) tick() {
	s.due = s.now.Add(time.Minute)
	switch file := s.disk.valid; {
	case s.runs == unencrypted, s.otherFile != nil:
	case s.loading != nil:
		if s.rejects || s.loading.kms && s.kmsOut {
			s.failures++
			s.saw("failed reload")
			s.logf("API server rejects %v", brief{s.loading.file})
		} else {
			s.write()
			s.runs = s.loading
			s.reloads++
			s.logf("API server loads %v", brief{s.runs.file})
			if file != s.runs {
				s.saw("overtaken reload")
			}
		}
		s.loading, s.due = nil, s.now.Add(s.upTo(time.Minute)+1)
	case file == nil:
		s.failures++
	case file.file.Hash() != s.runs.file.Hash():
		s.loading, s.due = file, s.now.Add(1)
		if !s.calm && s.chance(40) {
			s.due = s.due.Add(s.upTo(30 * time.Second))
		}
		if !s.calm && s.reportsHash && s.chance(10) {
			s.due = s.due.Add(s.upTo(4 * time.Minute))
		}
	}
}

// Observe implements gate.Server.
func (s *server) Observe(ctx context.Context) (apiserver.Observation, error) {
	s.daemon.pause("Observe")
	defer s.daemon.pause("the end of Observe")
	switch {
	case ctx.Err() != nil:
		return apiserver.Observation{}, ctx.Err()
	case s.runs == nil:
		return apiserver.Observation{}, apiserver.ErrDown
	case s.muted:
		return apiserver.Observation{}, errFault
	}
	o := apiserver.Observation{
		ReportsHash: s.reportsHash, Encrypts: s.runs != unencrypted, AutoReload: s.runs != unencrypted,
		Started: s.started, Reloads: s.reloads, Failures: s.failures, NoLease: s.noLeaseCheck && s.otherEtcd != nil,
	}
	claimed := s.runs
	if s.eagerServer && o.Encrypts && s.disk.valid != nil {
		claimed, o.Reloads = s.disk.valid, int64(s.disk.written)
	}
	if s.reportsHash && o.Encrypts {
		o.Hash = claimed.file.Hash()
	}
	return o, nil
}

// lease returns the server's Lease, if it has ever run.
func (s *server) lease() (ledger.Lease, bool) {
	renewed := s.stopped
	if s.runs != nil {
		renewed = s.now
	}
	return ledger.Lease{
		Name: s.leaseName(), Host: s.name, Revision: renewed.UnixNano(), Renewed: renewed, Expires: renewed.Add(time.Hour),
	}, !renewed.IsZero()
}

func (m *machine) leaseName() string { return "apiserver-" + m.name }
