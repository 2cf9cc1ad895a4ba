package plan_test

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

var update = flag.Bool("update", false, "rewrite the output in testdata/*.txt")

// TestTranscripts plays testdata/*.txt. A line is a command, a "#" comment or,
// if indented, the output of the command above. "=== TITLE" starts afresh, with
// etcd up and one machine, "a". See notation for CONFIG and KEY.
//
//	on NAME...               the machines that the commands below apply to
//	running CONFIG           is published and confirmed; "none" and "unknown" are only run
//	source CONFIG            also forgets approvals
//	overwrite CONFIG         someone else replaces the published file
//	approve ALLOWANCE
//	trouble TEXT             what the machine tells its peers is wrong
//	stored N RESOURCE KEY    adds objects; a further word "corrupt" means that no key reads them
//	unmapped PATH KEY        etcd holds a value at a path of no known resource; alone, it holds none
//	strangers NAME...        the API servers that have no keyturn
//	etcd up|down|cut|none    "cut" fails scans only, and "none" means no etcd flags
//	unverified               a premise is false
//	trials on|off            whether KMS plugins have been tried on each other
//	next                     takes steps until there is none
//	confirm, drain           the API server loads the published file; old writes end
//	rewrite                  moves objects to the write key, if the planner allows it
//	converge                 repeats the four above until nothing changes
//	admit, preview           print Admit and Route
func TestTranscripts(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.txt")
	if err != nil || len(paths) == 0 {
		t.Fatalf("no transcripts: %v", err)
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			want, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			var got bytes.Buffer
			var s *scene
			for line := range strings.Lines(string(want)) {
				if strings.HasPrefix(line, " ") {
					continue
				}
				got.WriteString(line)
				switch command, arg, _ := strings.Cut(strings.TrimSpace(line), " "); command {
				case "", "#":
				case "===":
					s = newScene(t, &got)
				default:
					s.do(command, arg)
				}
			}
			if *update {
				if err := os.WriteFile(path, got.Bytes(), 0o644); err != nil {
					t.Fatal(err)
				}
			} else if diff := cmp.Diff(string(want), got.String()); diff != "" {
				t.Errorf("(-want +got; -update accepts it)\n%s", diff)
			}
		})
	}
}

type scene struct {
	*notation
	t                    *testing.T
	out                  *bytes.Buffer
	all, chosen          []*machine
	objects              []batch
	unmapped             []plan.Unmapped
	strangers            []string
	etcd                 string
	noTrials, unverified bool
}

type batch struct {
	n        int64
	resource string
	key      config.Key
	corrupt  bool
}

func newScene(t *testing.T, out *bytes.Buffer) *scene {
	s := &scene{t: t, out: out, etcd: "up", notation: newNotation(func(name, variant string) string { return "unix:///" + name + variant })}
	s.do("on", "a")
	return s
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func (s *scene) do(command, arg string) {
	words := strings.Fields(arg)
	switch command {
	case "on":
		s.chosen = nil
		for _, name := range words {
			i := slices.IndexFunc(s.all, func(m *machine) bool { return m.Name == name })
			if i < 0 {
				i, s.all = len(s.all), append(s.all, &machine{Member: plan.Member{Name: name}})
			}
			s.chosen = append(s.chosen, s.all[i])
		}
	case "stored":
		s.objects = append(s.objects, batch{must(strconv.ParseInt(words[0], 10, 64)), words[1], must(s.key(words[2])), len(words) > 3})
	case "unmapped":
		if len(words) == 0 {
			s.unmapped = nil
			return
		}
		s.unmapped = append(s.unmapped, plan.Unmapped{Path: words[0], Key: must(s.key(words[1])).Named()})
	case "strangers":
		s.strangers = words
	case "etcd":
		s.etcd = arg
	case "trials":
		s.noTrials = arg == "off"
	case "unverified":
		s.unverified = true
	case "converge":
		s.converge()
	default:
		for _, m := range s.chosen {
			s.doOn(m, command, arg)
		}
	}
}

func (s *scene) doOn(m *machine, command, arg string) {
	switch command {
	case "running":
		if shape, ok := map[string]config.Shape{"none": plan.Unencrypted, "unknown": plan.Unknown}[arg]; ok {
			m.Running = append([]config.Shape{shape}, m.Running...)
			return
		}
		m.Server = plan.Server{}
		m.setSource(must(s.parse(arg)))
		m.publish(m.source)
	case "source":
		m.setSource(must(s.parse(arg)))
	case "overwrite":
		m.overwrite(must(s.parse(arg)))
	case "approve":
		m.approved = append(m.approved, status.Allowance(arg))
	case "trouble":
		m.Trouble = arg
	case "next":
		s.advance(m)
		s.sayCause(m, s.decide(m, plan.Next).Wait, "the source is published")
	case "confirm":
		m.confirm()
	case "drain":
		m.Draining = nil
	case "rewrite":
		if cause := s.rewrite(m); cause != nil {
			s.sayCause(m, cause, "")
		}
	case "admit":
		s.sayCause(m, s.decide(m, plan.Admit).Wait, "admitted")
	case "preview", "preview-repair":
		in := s.input(m)
		if command == "preview-repair" {
			in = in.Supposing(plan.FreeNames)
		}
		steps, obstacle := plan.Route(in)
		for i, step := range steps {
			s.say(m, "%d. %s: %s", i+1, step.Kind, step.Summary)
		}
		if obstacle != nil {
			s.say(m, "stops at %s", obstacle.Reason)
		}
	default:
		s.t.Fatalf("no such command: %s", command)
	}
}

func (s *scene) input(m *machine) plan.Input {
	in := m.input(s.all)
	switch s.etcd {
	case "none":
		in.Offline, in.Self.Server = true, plan.Server{}
		return in
	case "down":
		in.Peers, in.MembersUnknown = nil, status.Waiting.Because(status.EtcdUnavailable, "etcd is down")
		return in
	}
	if in.Strangers = s.strangers; s.unverified {
		in.FailedPremise = status.Waiting.Because(status.EtcdElsewhere, "this is another etcd")
	}
	in.Trials = trials(s.all, func(r, w config.Entry) (bool, bool) { return s.sameKEK(r.Key, w.Key), !s.noTrials })
	return in
}

func (s *scene) decide(m *machine, decide func(plan.Input) plan.Decision) plan.Decision {
	in := s.input(m)
	d := decide(in)
	if d.Ask == nil {
		return d
	}
	in.Stored = s.scan(*d.Ask)
	if d = decide(in); d.Ask != nil {
		s.t.Fatalf("asked twice: %+v, then %+v", in.Stored.Question, *d.Ask)
	}
	return d
}

func (s *scene) scan(q plan.Question) *plan.Stored {
	if s.etcd == "cut" {
		return &plan.Stored{Question: q, Failure: errors.New("the scan was cut short")}
	}
	stored := &plan.Stored{Question: q, Unmapped: s.unmapped}
	for _, b := range s.objects {
		u := plan.Usage{Resource: b.resource, Key: b.key.Named(), Objects: b.n}
		if q.Reader != nil && !s.reads(q.Reader, b) {
			u.Unreadable = b.n
			if len(q.Held) > 0 && !slices.ContainsFunc(q.Held, func(f *config.File) bool { return s.reads(f, b) }) {
				u.Lost = b.n
			}
		}
		if q.Wants(b.resource) {
			stored.Usage = append(stored.Usage, u)
		}
	}
	return stored
}

func (s *scene) reads(f *config.File, b batch) bool {
	key, found := f.Shape().Find(b.resource, b.key)
	return !b.corrupt && (f.Shape().Reads(b.resource, b.key) || found && key.Provider.IsKMS() && s.sameKEK(key, b.key))
}

func (s *scene) advance(m *machine) {
	for range 10 {
		step := s.decide(m, plan.Next).Step
		if step == nil {
			return
		}
		note := ""
		if step.File.Hash() == m.source.Hash() {
			note = "  (the source)"
		} else if bytes.HasPrefix(step.File.Bytes(), []byte("# keyturn: copy")) {
			note = "  (marked)"
		}
		s.say(m, "%s [%s]%s", step.Kind, s.format(step.File), note)
		if step.Kind != status.StageStep && step.Kind != status.PublishStep && !step.Reserve {
			s.t.Errorf("a %s step needs a reservation", step.Kind)
		}
		overwritten := m.overwritten
		if m.publish(step.File); step.StillOverwritten {
			m.overwritten = overwritten
		}
	}
	s.t.Fatalf("the steps never end:\n%s", s.out)
}

func (s *scene) rewrite(m *machine) *status.Cause {
	if cause, _ := plan.Rewritable(s.input(m)); cause != nil {
		return cause
	}
	var moved int64
	for i, b := range s.objects {
		if key := m.published.Shape().WriteKey(b.resource); key.Named() != b.key.Named() && s.reads(m.published, b) {
			s.objects[i].key, moved = key, moved+b.n
		}
	}
	if moved > 0 {
		s.say(m, "rewrite %s", text.Count(moved, "object"))
	}
	return nil
}

func (s *scene) converge() {
	for quiet := 0; quiet < 2; quiet++ {
		said := s.out.Len()
		for _, m := range s.chosen {
			s.advance(m)
		}
		for _, m := range s.chosen {
			m.confirm()
			m.Draining = nil
		}
		_ = s.rewrite(s.chosen[0])
		if s.out.Len() > said {
			quiet = -1
		}
	}
	for _, m := range s.chosen {
		if cause := s.decide(m, plan.Next).Wait; cause != nil {
			s.sayCause(m, cause, "")
		}
	}
}

func (s *scene) sayCause(m *machine, cause *status.Cause, otherwise string) {
	if cause == nil {
		s.say(m, "%s", otherwise)
		return
	}
	s.say(m, "%s (%s): %s", cause.Phase, cause.Reason, cause.Message)
	if cause.Hint != "" {
		fmt.Fprintf(s.out, "    hint: %s\n", strings.ReplaceAll(cause.Hint, text.ShortHash(m.SourceHash), "HASH"))
	}
	if len(cause.WaitingFor) > 1 {
		fmt.Fprintf(s.out, "    waiting for: %s\n", strings.Join(cause.WaitingFor, ", "))
	}
}

func (s *scene) say(m *machine, format string, args ...any) {
	if len(s.all) > 1 {
		format = m.Name + ": " + format
	}
	fmt.Fprintf(s.out, "  "+format+"\n", args...)
}
