// Package report gathers what an auditor asks about encryption at rest, and
// judges it. It changes nothing, and a Report holds no key and no object's content.
package report

import (
	"cmp"
	"context"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/gate/survey"
	"github.com/keyturn-project/keyturn/internal/kube/connect"
	"github.com/keyturn-project/keyturn/internal/rotation"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/status/checks"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	"github.com/keyturn-project/keyturn/internal/store/scan"
)

const formatVersion = 1

// Options says what to report on.
type Options struct {
	// Cluster must have an etcd.
	Cluster *connect.Cluster
	// ConfigPath is the file that this machine's API server reads. It may be empty.
	ConfigPath string
	// StateDir may be empty, or another cluster's. Then there is no history.
	StateDir string
	// Member is empty unless a daemon has said its name.
	Member, Hostname string
	// Conditions are the daemon's, if one has answered.
	Conditions []status.Condition
	// MaxKeyAge is 0 for no limit.
	MaxKeyAge time.Duration
	// Timeout bounds each request to etcd.
	Timeout  time.Duration
	Progress func(done, total int64)
	Keyturn  string
	Now      time.Time
}

// Report is the evidence at one moment.
type Report struct {
	Version int `json:"version"`
	// Passed means that no finding failed, and none is Unknown.
	Passed      bool      `json:"passed"`
	Generated   time.Time `json:"generated"`
	Keyturn     string    `json:"keyturn"`
	EtcdServers []string  `json:"etcdServers"`
	// ConfigPath is the file that the objects were decrypted with.
	ConfigPath string    `json:"configPath,omitempty"`
	ConfigHash string    `json:"configHash,omitempty"`
	Findings   []Finding `json:"findings"`
	Servers    []Server  `json:"servers"`
	// Objects is absent if etcd could not be scanned.
	Objects   *Objects   `json:"objects,omitempty"`
	Keys      []Key      `json:"keys"`
	Rotations []Rotation `json:"rotations"`
}

// Objects is what etcd held at one revision.
type Objects struct {
	Revision  int64 `json:"revision"`
	Decrypted bool  `json:"decrypted"`
	Total     int64 `json:"total"`
	// Plaintext counts only Secrets, and the other resources that should be encrypted.
	Plaintext int64 `json:"plaintext"`
	// Unreadable counts only the corrupt ones unless Decrypted is set.
	Unreadable int64        `json:"unreadable"`
	Usage      []scan.Usage `json:"usage"`

	// listed has the resources that should be encrypted.
	listed map[string]bool
}

// Verdict returns the worst of the findings'.
func (r *Report) Verdict() status.Verdict {
	return status.Worst(r.Findings, func(f Finding) status.Verdict { return f.Result })
}

// facts is all that was gathered.
type facts struct {
	Options
	// file is nil if there is no config to examine, and archive if there is no history.
	file    *config.File
	archive *statedir.Archive
	survey  *survey.Survey
	// store is nil if the ledger could not be read. The finding LiveConfig says why.
	store *ledger.Store
	// scan is nil if it failed, and then checked says why.
	scan    *scan.Summary
	checked checks.Facts
	// observeErr is why the API server, if one was given, showed nothing.
	observeErr error
	// history and lives may be empty. With historyErr, the first lacks etcd's part.
	history    []statedir.Event
	lives      []statedir.Life
	records    rotation.Records
	historyErr error
}

// Gather makes a report. What cannot be found out is a finding, not an error: it
// fails only if the config cannot be read, or ctx ends.
func Gather(ctx context.Context, opts Options) (_ *Report, err error) {
	f := &facts{Options: opts}
	r := &Report{Version: formatVersion, Generated: opts.Now.UTC(), Keyturn: opts.Keyturn, EtcdServers: opts.Cluster.Etcd.Main().Endpoints()}
	if opts.ConfigPath != "" {
		if f.file, err = config.Open(opts.ConfigPath); err != nil {
			return nil, err
		}
		r.ConfigPath, r.ConfigHash = opts.ConfigPath, f.file.Hash()
	}
	if archive := statedir.OpenArchive(opts.StateDir); f.file != nil && opts.StateDir != "" {
		if _, ours := archive.Get(f.file.Hash()); ours {
			f.archive = archive
		}
	}
	f.takeSurvey(ctx)
	r.Servers = f.servers(ctx)
	r.Objects = f.objects(ctx)
	f.readHistory(ctx)
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	r.Keys, r.Rotations = f.keys(), f.rotations()
	r.Findings = f.judge(ctx, r)
	r.Passed = r.Verdict() == status.True
	return r, nil
}

func (f *facts) takeSurvey(ctx context.Context) {
	request := survey.Request{Etcd: f.Cluster.Etcd, Source: cmp.Or(f.file, config.IdentityOnly()), Published: f.file, Member: f.Member, Hostname: f.Hostname}
	request.API, request.Flags = f.Cluster.API, &survey.Flags{Cluster: f.Cluster}
	if f.Member != "" {
		request.Flags.Published = f.ConfigPath // anyone else may give a copy of the file
	}
	if f.archive != nil {
		request.StateDir = f.StateDir
	}
	f.survey = request.Take(ctx)
	if f.survey.Ledger != nil {
		f.store, _ = ledger.NewStore(f.Cluster.Etcd) // the survey has read the ledger through one
	}
}

func (f *facts) objects(ctx context.Context) *Objects {
	opts := scan.Options{Config: f.file, Known: f.survey.Known(), Timeout: f.Timeout, Progress: f.Progress, ListCRDs: true}
	if f.file == nil {
		opts.Depth = scan.Prefixes
	}
	f.checked.File = f.file
	summary, err := scan.Summarize(ctx, scan.Etcd(f.Cluster.Etcd), opts)
	if err != nil {
		f.checked.Doubt = new(cannotTell(err))
		return nil
	}
	f.scan, f.checked.Scan = summary, summary.Result
	totals := f.scan.Totals()
	o := &Objects{
		Revision: f.scan.Revision, Decrypted: f.scan.Decrypted, Usage: f.scan.Usage,
		Total: totals.Objects, Unreadable: max(totals.Unreadable, totals.Corrupt), listed: map[string]bool{},
	}
	for _, u := range o.Usage {
		if f.checked.ShouldEncrypt(u.Resource) {
			o.listed[u.Resource] = true
			o.Plaintext += u.Plaintext()
		}
	}
	return o
}
