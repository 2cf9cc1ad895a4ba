// Package check says whether an API server could be given a config as it is,
// by the rules that the daemon follows. It changes nothing.
package check

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/gate/survey"
	"github.com/keyturn-project/keyturn/internal/kube/apiserver"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/etcd"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// Options say what to check, and against what.
type Options struct {
	// Path is the file to check.
	Path string
	// Current is the config that the API server has now, or nil if that is not known.
	Current *config.File
	// Offline calls neither a KMS plugin nor etcd.
	Offline bool
	// Etcd may be nil.
	Etcd *etcd.Client
	// StateDir, if set, is where to look for the archive.
	StateDir string
	// API and Flags may be nil. They let the premises be checked.
	API   *apiserver.Client
	Flags *survey.Flags
	// Member names this machine in the ledger. If it is empty, that is the
	// member named Hostname, or else the only one.
	Member, Hostname string
	// Timeout bounds each request of a scan; 0 means scan.DefaultTimeout.
	Timeout time.Duration
	// Progress, if set, is told how far a scan has come.
	Progress func(done, total int64)
}

type checker struct {
	Options
	*Result
	file   *config.File
	survey *survey.Survey
	in     plan.Input
	// readable is the part of in.Stored that the file reads.
	readable *plan.Stored
	// wrongKey means that a key of the file fails on objects that bear its name.
	wrongKey bool
}

// Run checks a file. Whatever goes wrong on the way is a Finding.
func Run(ctx context.Context, opts Options) *Result {
	c := &checker{Options: opts, Result: newResult()}
	if err := c.open(); err != nil {
		c.find(findingOf(status.False, status.SourceInvalid, err))
		return c.Result
	}
	if c.Offline {
		c.Etcd = nil
	}
	c.takeSurvey(ctx)
	if !c.Offline {
		if c.checkPlugins(ctx) && c.survey.Ledger != nil {
			c.readObjects(ctx)
		}
		c.trySamples(ctx)
	}
	c.admit()
	c.requireComparison()
	if c.file.Shape().WritesAESGCM() && (c.Current == nil || !c.Current.Shape().WritesAESGCM()) {
		c.warn("%s", config.AESGCMLimit)
	}
	c.describe()
	return c.Result
}

func (c *checker) open() (err error) {
	if c.file, err = config.Open(c.Path); err != nil {
		return err
	}
	if err = c.vet(); err != nil {
		return fmt.Errorf("%s: %w", text.Safe(c.Path), err)
	}
	return nil
}

func (c *checker) vet() error {
	c.Hash = c.file.Hash()
	return cmp.Or(c.file.Hazards(c.Current), c.file.CheckFeatureGates())
}

// takeSurvey finds out what each API server may be running. The planner is told
// that there is no etcd until that has been read in full.
func (c *checker) takeSurvey(ctx context.Context) {
	s := survey.Request{
		Etcd: c.Etcd, API: c.API, Flags: c.Flags, Source: c.file, Published: c.Current, StateDir: c.StateDir, Member: c.Member, Hostname: c.Hostname,
	}.Take(ctx)
	c.survey, c.in = s, s.Input
	c.in.Offline = true
	c.in.Approved = nil
	c.in.FailedPremise = nil
	if c.in.Trials == nil {
		c.in.Trials = map[plan.Trial]bool{}
	}
	if s.Ledger == nil {
		c.in.MembersUnknown = nil
		if s.MembersUnknown != nil {
			c.object(status.Unknown, s.MembersUnknown)
		}
		return
	}
	if doubt := s.FailedPremise; doubt != nil && s.MembersUnknown == nil {
		c.object(status.Unknown, doubt)
	}
	if names := s.Ledger.Names(); len(names) > 0 && !slices.Contains(names, s.Self.Name) {
		c.warn("no member is named %q, so the file was checked for a further API server beside %s; --member-name chooses one of them",
			s.Self.Name, strings.Join(names, ", "))
	}
	if published, ok := s.Self.Published(); ok && c.Current != nil && published.Hash != c.Current.Hash() {
		c.warn("member %q has published %s, which is not the current config given here; the file was checked against both",
			s.Self.Name, text.ShortHash(published.Hash))
	}
}

// requireComparison withholds a yes that would rest on too little.
func (c *checker) requireComparison() {
	_, isMember := c.in.Self.Published()
	switch {
	case c.Verdict != status.True || c.Offline || c.Current != nil || isMember || len(c.in.Peers) > 0:
	case c.readable == nil:
		c.find(Finding{status.Unknown, status.NoEvidence, "the file is valid, but it was compared with neither a current config nor etcd",
			"run this beside the daemon, or pass --current and the cluster flags; --offline asks only whether the file is valid"})
	case len(c.survey.Strangers) > 0:
		c.find(Finding{status.Unknown, status.NoEvidence, "the cluster has several API servers, and nothing shows what they read and write",
			"pass --current with the config that they all run"})
	}
}

// describe fills in the changes, and then the steps for a no or the message for a yes.
func (c *checker) describe() {
	from, known := c.in.Self.Published()
	if c.Current != nil {
		from, known = c.Current.Shape(), true
	}
	if known {
		c.CurrentHash, c.Changes = from.Hash, plan.Compare(from, c.file.Shape())
	}
	switch {
	case c.Verdict != status.True:
		if c.Current != nil && !c.wrongKey {
			steps, obstacle := plan.Route(c.in)
			c.Steps = append(c.Steps, steps...)
			if obstacle != nil && obstacle.Reason == status.NoSafeStep {
				c.find(Finding{c.Verdict, obstacle.Reason, `"keyturn run" could not get there by steps: ` + obstacle.Message, obstacle.Hint})
			}
		}
	case c.readable != nil:
		var objects int64
		for _, u := range c.readable.Usage {
			objects += u.Objects
		}
		c.Message = fmt.Sprintf("the file reads %s in etcd", text.Count(objects, "object"))
		if known || len(c.in.Peers) > 0 {
			c.Message += ", and can go live as it is"
		} else {
			c.Message += "; without --current, what the API server is writing was not considered"
		}
	case known:
		c.Message = "the file keeps every key of the current config, and can go live as it is on a single API server"
	default:
		c.Message = "the file is valid; it was compared with neither a current config nor etcd"
	}
}

func findingOf(verdict status.Verdict, reason status.Reason, err error) Finding {
	message, hint := fault.Split(err)
	return Finding{verdict, reason, message, hint}
}
