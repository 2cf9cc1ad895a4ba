// Package preflight checks that a cluster is fit for a key rotation.
//
// Beyond what a rewrite needs, the credentials need these RBAC rules: list on
// nodes; create and delete on secrets in the canary's namespace; and, for the
// canary Job, create, get and delete on jobs.batch there.
package preflight

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/kube/apiserver"
	"github.com/keyturn-project/keyturn/internal/kube/connect"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// Defaults for Options.
const (
	DefaultNamespace  = "kube-system"
	DefaultJobTimeout = 2 * time.Minute
)

// askTimeout bounds one question to a server that may be hanging.
const askTimeout = 20 * time.Second

// Options say what to check.
type Options struct {
	// Cluster may be nil, or lack any part. Checks that need it then do not apply.
	Cluster *connect.Cluster
	// Publish is the file that the API server should be reading. If it is empty,
	// Config is a file that should have the same content. If both are, the file
	// is the one in Cluster's manifest.
	Publish, Config string
	// ManifestDir is where to look for static Pods if Cluster has no manifest.
	ManifestDir string
	// StateDir, if set, is the daemon's.
	StateDir string
	// Ignore names the checks whose failure does not count, or is "all".
	Ignore []string
	// DryRun leaves out the canaries, so that nothing is created.
	DryRun bool
	// Namespace is for the canaries. Empty means DefaultNamespace.
	Namespace string
	// JobImage, if set, asks for a canary Job that runs it with the argument
	// "-v". There is no default, as only the operator knows what the Nodes can
	// pull. The zero JobTimeout means its default.
	JobImage   string
	JobTimeout time.Duration
}

// A check returns what it found, or an error: notApplicable, fault.Unknown, or
// any other for a plain failure.
type check struct {
	name string
	run  func(*subject, context.Context) (string, error)
}

var checks = []check{
	{"APIServerReady", (*subject).checkReady},
	{"PublishedFile", (*subject).checkPublished},
	{"AutomaticReload", (*subject).checkAutoReload},
	{"ControlPlaneNodes", (*subject).checkNodes},
	{"StaticPods", (*subject).checkStaticPods},
	{"EtcdHealth", (*subject).checkEtcdHealth},
	{"EtcdAccess", (*subject).checkEtcdAccess},
	{"EtcdQuota", (*subject).checkEtcdQuota},
	{"Leftovers", (*subject).checkLeftovers},
	{"Members", (*subject).checkMembers},
	{"KMSHealth", (*subject).checkKMS},
	{"Permissions", (*subject).checkPermissions},
	{"CanarySecret", (*subject).checkCanarySecret},
	{"CanaryJob", (*subject).checkCanaryJob},
}

// ValidateIgnore rejects a name that no check has, which would otherwise ignore
// nothing, silently.
func ValidateIgnore(ignore []string) error {
	names := []string{"all"}
	for _, c := range checks {
		names = append(names, c.name)
	}
	for _, name := range ignore {
		if !containsFold(names, name) {
			return fault.Errorf("there is no check named %q", name).WithHint("use any of %s", strings.Join(names, ", "))
		}
	}
	return nil
}

func containsFold(names []string, name string) bool {
	return slices.ContainsFunc(names, func(n string) bool { return strings.EqualFold(strings.TrimSpace(n), strings.TrimSpace(name)) })
}

// subject is what the checks look at. What several of them need is fetched once.
type subject struct {
	Options
	connect.Cluster
	file    func() (*config.File, error)
	observe func() (apiserver.Observation, error)
	stored  func() (stored, error)
	members func() []member
}

// Run runs every check, side by side, and returns when the canaries are gone.
func Run(ctx context.Context, opts Options) Report {
	s := &subject{Options: opts}
	if opts.Cluster != nil {
		s.Cluster = *opts.Cluster
	}
	s.file = sync.OnceValues(s.openFile)
	s.observe = sync.OnceValues(func() (apiserver.Observation, error) { return s.API.Observe(ctx) })
	s.stored = sync.OnceValues(func() (stored, error) { return s.scanEncrypted(ctx) })
	s.members = sync.OnceValue(func() []member { return s.askMembers(ctx) })

	report := Report{Checks: make([]Check, len(checks))}
	var wg sync.WaitGroup
	for i, c := range checks {
		wg.Go(func() {
			message, err := c.run(s, ctx)
			report.Checks[i] = outcome(c.name, message, err)
		})
	}
	wg.Wait()

	_, fileErr := s.needFile()
	report.Partial = s.API == nil || s.Etcd == nil || errors.As(fileErr, new(notApplicable))
	report.OK = true
	for i, c := range report.Checks {
		if c.Status != Failed && c.Status != Unknown {
			continue
		}
		if containsFold(opts.Ignore, c.Name) || containsFold(opts.Ignore, "all") {
			report.Checks[i].Status = Ignored
		} else {
			report.OK = false
		}
	}
	return report
}

var (
	errNoAPI  = notApplicable("no --kubeconfig was given")
	errNoEtcd = notApplicable("no etcd flags were given")
	errDryRun = notApplicable("a dry run creates nothing")
)

// apiError tells a server that says no from one that says nothing.
func apiError(err error) error {
	if _, answered := errors.AsType[*apiserver.StatusError](err); answered || err == nil {
		return err
	}
	return fault.Unknown(err)
}
