// Package recover makes a machine able to read a backup of etcd, or what a restore
// has left there. It finds out which keys the objects need by decrypting them, and
// adds those to the source as readers. It restores nothing, and says how to.
//
// On a member, the daemon publishes that source. A machine that has never had a
// daemon is taken for the first of a rebuilt cluster, and the old machines for gone.
package recover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/keyturn-project/keyturn/internal/command/keysearch"
	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/daemon/control"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/store/etcd"
	"github.com/keyturn-project/keyturn/internal/store/scan"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// Options says what must become readable, on which machine, and where the keys are.
type Options struct {
	Source, StateDir string
	// Member is what this machine's daemon reports. It is nil on a blank machine.
	Member *control.Report
	// Snapshot was opened from SnapshotPath. If it is nil, Etcd is read.
	Snapshot     *scan.Snapshot
	SnapshotPath string
	Etcd         *etcd.Client
	Found        *keysearch.Found
	// RecoveryKeys are the values of --recovery-key. With none, a blank machine makes no key.
	RecoveryKeys []string
	// Address is a blank machine's own. If it is empty, it is found as kubeadm finds it.
	Address string
	// AllowUnreadable goes on although some objects are under no key that was found.
	AllowUnreadable bool
	Progress        func(done, total int64)
}

// Plan is what a recovery changes, and what it leaves to the operator.
type Plan struct {
	Source string `json:"source"`
	// Objects are those that the source will read, and Unreadable the rest.
	Objects    int64 `json:"objects"`
	Unreadable int64 `json:"unreadable"`
	// Keys are the source's afterwards, by resource. NewKeys were made for it, and Added were found.
	Keys    map[string][]string `json:"keys"`
	NewKeys []string            `json:"newKeys,omitempty"`
	Added   []Addition          `json:"added,omitempty"`
	// Files are those that are written beside the source.
	Files []File `json:"files,omitempty"`
	// Cleared are the old machines that a rebuilt cluster forgets.
	Cleared  []string `json:"cleared,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
	// Next are the operator's steps.
	Next []Step `json:"next,omitempty"`

	opts  Options
	needs *scan.Needs
	// before is the source on disk, or nil, and after is what it becomes.
	before, after *config.File
	// changes are made before the source is written.
	changes []func(context.Context) error
	// mustStop is set if the operator has told etcd and the API server to stop.
	mustStop bool
}

// Addition is a reader that the source gains.
type Addition struct {
	Key      string `json:"key"`
	Resource string `json:"resource"`
	Objects  int64  `json:"objects"`
	// From says where the key was found. It is empty for identity.
	From string `json:"from,omitempty"`
}

// File is one that a recovery writes for a later step.
type File struct {
	Path    string `json:"path"`
	Purpose string `json:"purpose"`
}

// Step is some shell commands, and when to run them.
type Step struct {
	When     string   `json:"when"`
	Commands []string `json:"commands"`
}

// Plan reads every object, and changes nothing.
func (o Options) Plan(ctx context.Context) (*Plan, error) {
	p := &Plan{Source: o.Source, opts: o}
	if o.Snapshot != nil && o.Snapshot.Condition().Damage != "" {
		return nil, fault.Errorf("%s, so it must not be restored", o.Snapshot.Condition().Damage).
			WithHint(`use another snapshot; "keyturn extract --salvage" prints what is whole of this one`)
	}
	var err error
	p.before, err = config.Open(o.Source)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if err := p.findNeeds(ctx); err != nil {
		return nil, err
	}
	if o.Member != nil {
		err = p.planMember(ctx)
	} else {
		err = p.planRebuild(ctx)
	}
	if err != nil {
		return nil, err
	}
	p.Keys = p.after.Shape().KeyNames()
	return p, nil
}

func (p *Plan) findNeeds(ctx context.Context) (err error) {
	o := p.opts
	spares := o.Found.Files
	if p.before != nil { // first, so that its own KMS endpoints get the credit
		spares = slices.Insert(slices.Clone(spares), 0, p.before)
	}
	var src scan.Source = o.Snapshot
	if o.Snapshot == nil {
		src = scan.Etcd(o.Etcd)
	}
	p.needs, err = scan.FindNeeds(ctx, src, scan.Options{Spares: spares, Secrets: o.Found.Secrets, Progress: o.Progress})
	if err != nil {
		return err
	}
	twins := p.dropTwins()
	for _, need := range p.needs.Met {
		p.Objects += need.Objects
	}
	if p.needs.Unverified > 0 {
		p.warn("nothing shows that the source reads %s of no known resource", text.Count(p.needs.Unverified, "encrypted value"))
	}
	return p.judgeUnmet(twins)
}

// dropTwins deals with two secrets of one name that have both read objects of a resource.
// No config may list both, so it keeps the source's, or else the one that read more.
func (p *Plan) dropTwins() (dropped []scan.Need) {
	rank := func(need scan.Need) int64 {
		if need.From == p.before {
			return math.MaxInt64
		}
		return need.Objects
	}
	var kept []scan.Need
	for _, need := range p.needs.Met {
		last := len(kept) - 1 // twins are sorted next to each other
		switch {
		case last < 0 || kept[last].Resource != need.Resource || kept[last].Key.Named() != need.Key.Named():
			kept = append(kept, need)
		case rank(need) > rank(kept[last]):
			dropped = append(dropped, kept[last])
			kept[last] = need
		default:
			dropped = append(dropped, need)
		}
	}
	p.needs.Met = kept
	return dropped
}

func (p *Plan) judgeUnmet(twins []scan.Need) error {
	var rows []string
	hint := `name the private recovery key with --keys-from, and perhaps an earlier or a later snapshot, or an old disk`
	for _, u := range p.needs.Unmet {
		p.Unreadable += u.Objects
		rows = append(rows, text.Safe(fmt.Sprintf("%s (%s) under %s", text.Count(u.Objects, "object"), u.Resource, u.Key)))
		if u.Key.Provider.IsKMS() {
			hint = "a KMS's keys are not sealed: start its plugin, and name a config that has its endpoint with --keys-from"
		}
	}
	for _, twin := range twins {
		p.Unreadable += twin.Objects
		rows = append(rows, text.Safe(fmt.Sprintf("%s (%s) under a second secret named %s", text.Count(twin.Objects, "object"), twin.Resource, twin.Key)))
		hint = `no config may list two secrets under one name, but "keyturn extract" reads both from a snapshot`
	}
	unread := strings.Join(rows[:min(len(rows), 10)], ", ")
	switch {
	case p.needs.Outage != nil:
		return fault.Unknown(fault.Errorf("could not try every key, so nothing was changed: %s", fault.Message(p.needs.Outage)).
			WithHint("start the KMS plugin at the config's endpoint, and run this again"))
	case p.Unreadable > 0 && !p.opts.AllowUnreadable:
		return fault.Errorf("the keys that were found would leave %s unreadable. Nothing was changed.", unread).
			WithHint("%s; to go on without those objects, pass --allow-unreadable", hint)
	case p.Unreadable > 0:
		p.warn(`%s stay unreadable: "keyturn scan" says how to delete them, and "keyturn status" whether they need an approval`, unread)
	}
	return nil
}

func (p *Plan) warn(format string, args ...any) {
	p.Warnings = append(p.Warnings, fmt.Sprintf(format, args...))
}

// Changes reports whether the source is to be written.
func (p *Plan) Changes() bool { return p.before == nil || p.before.Hash() != p.after.Hash() }

// Apply makes the changes. On a member, it then waits until the published file reads everything.
func (p *Plan) Apply(ctx context.Context) error {
	for _, change := range p.changes {
		if err := change(ctx); err != nil {
			return err
		}
	}
	if err := p.writeSource(); err != nil {
		return fmt.Errorf("cannot write the source: %w", err)
	}
	if p.opts.Member == nil {
		return nil
	}
	if err := p.awaitPublished(ctx); err != nil {
		message, hint := fault.Split(err)
		return fault.Errorf("the source has the keys, but the published file does not, so start no API server on that data: %s", message).
			WithHint("%s", cmp.Or(hint, `see "keyturn status", and run this again`))
	}
	if p.mustStop {
		return awaitStopped(ctx)
	}
	return nil
}

func (p *Plan) writeSource() error {
	switch {
	case p.before == nil:
		return p.after.Create(p.Source)
	case p.Changes():
		return statedir.ReplaceFile(p.Source, p.after.Bytes(), p.before.Hash())
	}
	return nil
}

// addFile plans a file in the state directory, and returns its path.
func (p *Plan) addFile(name, purpose string, write func(path string) error) string {
	path := filepath.Join(p.opts.StateDir, name)
	p.Files = append(p.Files, File{path, purpose})
	p.changes = append(p.changes, func(context.Context) error {
		if err := os.MkdirAll(p.opts.StateDir, 0o700); err != nil {
			return err
		}
		if err := write(path); err != nil {
			return fmt.Errorf("cannot write %s: %w", path, err)
		}
		return nil
	})
	return path
}
