package confirm

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/kube/apiserver"
	"github.com/keyturn-project/keyturn/internal/status"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// shape returns a config whose hash is name, and whose write key is name's first letter.
func shape(name string) config.Shape {
	return config.Shape{Hash: name, Rules: map[string][]config.Key{"secrets": {{Provider: config.AESCBC, Name: name[:1]}}}}
}

// scene is a tracker and the server that it follows.
type scene struct {
	Tracker
	now    time.Time
	server apiserver.Observation
}

type step func(*scene)

func (s *scene) ask(err error) {
	o := s.server
	if !o.ReportsHash {
		o.Hash = ""
	}
	s.Observe(o, err, s.now, func(hash string) (config.Shape, bool) { return shape(hash), hash != "unseen" })
	s.Tick(s.now)
}

func look(s *scene)         { s.ask(nil) }
func down(s *scene)         { s.ask(apiserver.ErrDown) }
func timeout(s *scene)      { s.ask(errors.New("timed out")) }
func reject(s *scene)       { s.server.Failures++ }
func noAutoReload(s *scene) { s.server.AutoReload = false }
func noConfig(s *scene)     { s.server.Encrypts, s.server.AutoReload, s.server.Hash = false, false, "" }
func forget(s *scene)       { s.Tracker = Tracker{Drain: s.Drain} }

func wait(d time.Duration) step  { return func(s *scene) { s.now = s.now.Add(d) } }
func publish(name string) step   { return func(s *scene) { s.Publish(shape(name), s.now) } }
func adopt(name string) step     { return func(s *scene) { s.Adopt(shape(name), s.now) } }
func overwrite(name string) step { return func(s *scene) { s.Overwrite(shape(name), s.now) } }
func withdraw(name string) step  { return func(s *scene) { s.Withdraw(shape(name)) } }
func answerAs(id string) step    { return func(s *scene) { s.server.IDHash = id; look(s) } }

func slowKMS(s *scene) {
	file, err := config.Parse([]byte(fx.File(`  - kms: {apiVersion: v2, name: slow, endpoint: "unix:///kms.sock", timeout: 60s}` + "\n")))
	if err != nil {
		panic(err)
	}
	s.ExpectKMS(file)
}

func setClock(d time.Duration) step {
	return func(s *scene) { s.server.Started = s.server.Started.Add(d) }
}

func reload(name string) step {
	return func(s *scene) { s.server.Hash = name; s.server.Reloads++ }
}

// restart has the server report its start a second early.
func restart(name string) step {
	return func(s *scene) {
		s.server = apiserver.Observation{ReportsHash: s.server.ReportsHash, Hash: name, Encrypts: true, AutoReload: true, Started: s.now.Add(-time.Second)}
	}
}

// crash leaves the tracker only its stored record.
func crash(s *scene) {
	data, _ := json.Marshal(s.Record)
	forget(s)
	if err := json.Unmarshal(data, &s.Record); err != nil {
		panic(err)
	}
}

type want struct {
	running, draining string
	evidence          status.Evidence
	trouble           status.Reason
	hold              bool
}

type scenario struct {
	name  string
	steps []step
	want  want
}

// play starts each scenario from a server that has long run "a", and has reloaded before.
func play(t *testing.T, reportsHash bool, scenarios []scenario) {
	names := func(shapes []config.Shape) string {
		var hashes []string
		for _, s := range shapes {
			hashes = append(hashes, s.Hash)
		}
		return strings.Join(hashes, " ")
	}
	for _, sc := range scenarios {
		t.Run(sc.name, func(t *testing.T) {
			s := &scene{Tracker: Tracker{Drain: time.Minute}, now: epoch, server: apiserver.Observation{ReportsHash: reportsHash}}
			for _, step := range append([]step{down, publish("a"), restart("a"), reload("a"), look, wait(time.Hour)}, sc.steps...) {
				step(s)
			}
			got := want{running: names(s.Running), draining: names(s.Draining), evidence: s.Evidence, hold: s.Pause() != nil}
			if trouble := s.Trouble(s.now); trouble != nil {
				got.trouble = trouble.Reason
			}
			if got != sc.want {
				t.Errorf("got %+v\nwant %+v", got, sc.want)
			}
		})
	}
}

func TestAServerThatReportsItsHash(t *testing.T) {
	play(t, true, []scenario{
		{"at rest", nil, want{running: "a", evidence: status.ByHash}},
		{"published is not live", []step{publish("b"), look}, want{running: "a b"}},
		{"a confirmation starts the drain", []step{publish("b"), reload("b"), look, wait(59 * time.Second), look},
			want{running: "b", draining: "a", evidence: status.ByHash}},
		{"the drain ends", []step{publish("b"), reload("b"), look, wait(time.Minute), look}, want{running: "b", evidence: status.ByHash}},
		{"a crash starts the drain over", []step{publish("b"), reload("b"), look, wait(time.Minute), crash, look},
			want{running: "b", draining: "a", evidence: status.ByHash}},
		{"a second drain prolongs the first", []step{publish("b"), reload("b"), look, publish("c"), wait(time.Minute), reload("c"), look},
			want{running: "c", draining: "a b", evidence: status.ByHash}},
		{"the same write key needs no drain", []step{publish("a2"), reload("a2"), look}, want{running: "a2", evidence: status.ByHash}},
		{"a step on the way", []step{publish("b"), publish("c"), reload("b"), look}, want{running: "b c", draining: "a"}},
		{"a hash that could be of two publishes", []step{publish("b"), overwrite("a"), look}, want{running: "a b a"}},
		{"being down confirms nothing", []step{publish("b"), down}, want{running: "a b", trouble: status.APIServerDown}},
		{"one timeout needs nobody", []step{publish("b"), timeout}, want{running: "a b"}},
		{"nor does a refusal while it starts", []step{publish("b"), down, wait(time.Minute), timeout}, want{running: "a b"}},
		{"timeouts that last do", []step{publish("b"), timeout, wait(muteGrace), timeout}, want{running: "a b", trouble: status.APIServerDown}},
		{"so does a server that has never answered", []step{crash, timeout}, want{running: "a", evidence: status.ByHash, trouble: status.APIServerDown}},
		{"a rejected file stays", []step{publish("b"), reject, look}, want{running: "a b", trouble: status.APIServerRejects}},
		{"overdue", []step{publish("b"), wait(PollLimit), look}, want{running: "a b", trouble: status.ReloadOverdue}},
		{"a config never seen", []step{reload("unseen"), look}, want{running: "unknown a", trouble: status.APIServerElsewhere}},
		{"restarted with no config", []step{noConfig, look}, want{running: "none a", trouble: status.APIServerElsewhere}},
		{"a withdrawn file drains", []step{withdraw("b"), look}, want{running: "a", draining: "b", evidence: status.ByHash}},
		{"behind a load balancer", []step{answerAs("1"), publish("b"), reload("b"), answerAs("2")},
			want{running: "unknown a b", trouble: status.APIServerElsewhere}},
		{"adopted and running", []step{forget, adopt("a"), look}, want{running: "a", draining: "unknown", evidence: status.ByHash}},
		{"adopted while a reload of anything may be under way", []step{forget, adopt("c"), look}, want{running: "a unknown c"}},
		{"adopted and long ignored", []step{forget, adopt("c"), wait(PollLimit), look},
			want{running: "a c", draining: "unknown", trouble: status.ReloadOverdue}},
		{"unencrypted before the first publish", []step{forget, noConfig, look, publish("b"), look},
			want{running: "none b", trouble: status.APIServerElsewhere}},
		{"stopped before the first publish", []step{forget, noConfig, look, down}, want{draining: "none", trouble: status.APIServerDown}},
	})
}

func TestAServerThatReportsNoHash(t *testing.T) {
	second, quiet := wait(time.Second), wait(PollLimit)
	stacked := func(more ...step) []step {
		return append([]step{publish("b"), timeout, publish("c"), reload("b"), look}, more...)
	}
	play(t, false, []scenario{
		{"at rest", nil, want{running: "a", evidence: status.ByRestart}},
		{"one publish at a time", []step{publish("b"), look}, want{running: "a b", hold: true}},
		{"a reload", []step{publish("b"), reload("b"), look}, want{running: "b", draining: "a", evidence: status.ByReload}},
		{"a reload while keyturn was away", []step{publish("b"), crash, reload("b"), look}, want{running: "b", draining: "a", evidence: status.ByReload}},
		{"a later start", []step{publish("b"), second, second, restart("b"), look}, want{running: "b", draining: "a", evidence: status.ByRestart}},
		{"a start that may have come first", []step{publish("b"), second, restart("b"), look}, want{running: "a b", hold: true}},
		{"such a start, after it was seen down", []step{publish("b"), down, restart("b"), look}, want{running: "b", draining: "a", evidence: status.ByRestart}},
		{"such a start, and then quiet", []step{publish("b"), restart("b"), look, quiet, look}, want{running: "b", draining: "a", evidence: status.ByQuiet}},
		{"down before the publish", []step{down, restart("a"), publish("b"), look}, want{running: "a b", hold: true}},
		{"a timeout is not a restart", []step{publish("b"), timeout, look}, want{running: "a b", hold: true}},
		{"a clock that is set makes no reload", []step{publish("b"), setClock(5 * time.Second), look}, want{running: "a b", hold: true}},
		{"quiet alone is nothing", []step{publish("b"), look, quiet, look}, want{running: "a b", hold: true, trouble: status.ReloadOverdue}},
		{"a rejected file may be replaced", []step{publish("b"), reject, look}, want{running: "a b", trouble: status.APIServerRejects}},
		{"a reload of one of two files", stacked(), want{running: "a b c"}},
		{"two files, and then quiet", stacked(reload("c"), look, quiet, look), want{running: "c", draining: "a b", evidence: status.ByQuiet}},
		{"a failure breaks the quiet", stacked(quiet, reject, look), want{running: "a b c", trouble: status.APIServerRejects}},
		{"a failure that is mended", stacked(reject, look, reload("c"), look), want{running: "a b c"}},
		{"an adopted file is rejected", []step{forget, adopt("b"), look, reject, look}, want{running: "unknown b", trouble: status.APIServerRejects}},
		{"a failure from before the adoption", []step{reject, forget, adopt("a"), look, look}, want{running: "unknown a"}},
		{"a slow KMS makes the quiet longer", stacked(slowKMS, quiet, look), want{running: "a b c"}},
		{"and the failure that follows counts", stacked(slowKMS, quiet, look, wait(104*time.Second), reject, look), want{running: "a b c", trouble: status.APIServerRejects}},
		{"or the quiet ends", stacked(slowKMS, reload("c"), look, quiet, quiet, look), want{running: "c", draining: "a b", evidence: status.ByQuiet}},
		{"a timeout breaks the quiet", stacked(quiet, timeout, look), want{running: "a b c"}},
		{"a crash breaks the quiet", stacked(quiet, crash, look), want{running: "a b c"}},
		{"a server that does not poll is always quiet", []step{noAutoReload, forget, adopt("b"), look, quiet, look},
			want{running: "unknown b", trouble: status.ReloadOverdue}},
		{"adopted", []step{forget, adopt("a"), look, quiet, look}, want{running: "a", draining: "unknown", evidence: status.ByQuiet}},
		{"given what it ran all along", []step{forget, adopt("b"), look, publish("a"), look, quiet, look},
			want{running: "a", draining: "unknown b", evidence: status.ByQuiet}},
		{"a foreign file that was loaded before it was noticed", []step{reload("b"), look, overwrite("b"), look, quiet, look},
			want{running: "b", draining: "a", evidence: status.ByQuiet}},
		{"encrypted before the first publish", []step{forget, look}, want{running: "unknown"}},
	})
}

func TestAWaitForQuietSaysSo(t *testing.T) {
	s := &scene{now: epoch}
	for _, step := range []step{down, publish("a"), restart("a"), look, wait(time.Hour), publish("b"), look} {
		step(s)
	}
	if got := s.Pause().Message; !strings.Contains(got, "yet to load") {
		t.Errorf("before the restart: %s", got)
	}
	restart("b")(s)
	look(s)
	if got := s.Pause().Message; !strings.Contains(got, "watched for 150 seconds") {
		t.Errorf("after a restart that may have come first: %s", got)
	}
}
