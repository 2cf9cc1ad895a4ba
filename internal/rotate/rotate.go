// Package rotate starts a key rotation and follows it. The daemon does the
// work: all that a rotation leaves behind is a new source and a request to rewrite.
package rotate

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/gofrs/flock"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/control"
	"github.com/keyturn-project/keyturn/internal/fault"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/text"
)

// Options say how to rotate.
type Options struct {
	StateDir string
	// Source is where this process finds the daemon's source, if not at the daemon's own path.
	Source string
	// Output, if set, gets the new source in place of Source.
	Output   string
	Provider config.Provider
	Keep     int
}

// Rotation is one that is about to start, or is under way.
type Rotation struct {
	// SourceHash is that of the source which it leads to.
	SourceHash string `json:"sourceHash"`
	// Resumed means that it had been started before.
	Resumed bool `json:"resumed"`
	// NewKeys is empty if Resumed, or if every write provider is a KMS.
	NewKeys []string `json:"newKeys"`
	// KMS are the write providers whose keys turn in a KMS.
	KMS []string `json:"kms,omitempty"`
	// LeftAlone are the KMS v1 write providers. Their values carry no key ID, so none is found stale.
	LeftAlone []string      `json:"leftAlone,omitempty"`
	Steps     []status.Step `json:"steps"`

	// Daemon is the daemon as it was found.
	Daemon control.Report `json:"-"`

	opts      Options
	daemon    control.Daemon
	old, next *config.File
}

// Prepare works out the rotation, and changes nothing. The daemon may be this process.
func Prepare(ctx context.Context, daemon control.Daemon, opts Options) (*Rotation, error) {
	r := &Rotation{opts: opts, daemon: daemon, NewKeys: []string{}}
	if _, err := r.daemon.Report(ctx); err != nil {
		return nil, err
	}
	if _, err := control.Follow(ctx, daemon, func(report control.Report) (error, error) { r.Daemon = report; return nil, nil }); err != nil {
		return nil, err
	}
	if r.opts.Source == "" {
		r.opts.Source = r.Daemon.SourcePath
	}
	var err error
	if r.old, err = r.readSource(); err != nil {
		return nil, err
	}
	s := r.Daemon.Status
	if r.leadTo(r.old); r.Daemon.RewriteFor == r.SourceHash {
		r.Resumed, r.Steps = true, s.Steps
		return r, nil
	}
	if done, err := r.resumeOutput(ctx); done || err != nil {
		return r, err
	}
	if s.Phase != status.InSync {
		return nil, fmt.Errorf("the last change of the source is not finished, so no key was made: %w", &s.Cause)
	}
	if err := r.Daemon.Short(control.Published); err != nil {
		return nil, fault.Errorf("the members do not agree yet, so no key was made: %w", err).
			WithHint(`"keyturn status" shows them; if a rotation was started on another machine, copy its source here`)
	}
	return r, r.mint(ctx)
}

func (r *Rotation) leadTo(next *config.File) {
	writers := func(provider config.Provider) (keys []string) {
		for _, readers := range next.Shape().Rules {
			if readers[0].Provider == provider {
				keys = append(keys, readers[0].String())
			}
		}
		return slices.Compact(slices.Sorted(slices.Values(keys)))
	}
	r.next, r.SourceHash, r.KMS, r.LeftAlone = next, next.Hash(), writers(config.KMSv2), writers(config.KMSv1)
}

func (r *Rotation) readSource() (*config.File, error) {
	f, err := config.Open(r.opts.Source)
	if err != nil {
		return nil, fault.Wrap(err).WithHint("if the daemon sees its source at another path than this command does, give --config")
	}
	if f.Hash() != r.Daemon.OnDisk {
		return nil, fmt.Errorf("%s has just changed, or is not the daemon's source; nothing was written", r.opts.Source)
	}
	return f, nil
}

// resumeOutput recognises an output file that an earlier run wrote, and that is yet to be delivered.
func (r *Rotation) resumeOutput(ctx context.Context) (bool, error) {
	if r.opts.Output == "" {
		return false, nil
	}
	f, err := config.Open(r.opts.Output)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return false, nil
	case err != nil || f.Hash() != r.Daemon.RewriteFor:
		return false, fmt.Errorf("%s exists, and may hold keys; it was not overwritten", r.opts.Output)
	}
	r.leadTo(f)
	r.Resumed = true
	return true, r.preview(ctx)
}

func (r *Rotation) mint(ctx context.Context) (err error) {
	var keys []config.Key
	r.next, keys, err = r.old.Rotate(config.RotateOptions{Provider: r.opts.Provider, Keep: r.opts.Keep})
	if err == nil {
		err = r.next.Hazards(r.old)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", r.opts.Source, err)
	}
	r.leadTo(r.next)
	for _, key := range keys {
		r.NewKeys = append(r.NewKeys, key.String())
	}
	switch {
	case len(keys) == 0 && len(r.KMS) == 0 && len(r.LeftAlone) > 0:
		return fault.Errorf("values under %s carry no key ID, so keyturn cannot tell which to move", text.Safe(r.LeftAlone[0])).
			WithHint(`turn the key in the KMS, then give the provider a new name in the source and run "keyturn rewrite"`)
	case len(keys) == 0 && len(r.KMS) == 0:
		return fault.Errorf("the source encrypts nothing, so there is no key to turn").WithHint("put a key before identity, or give --provider")
	case len(keys) == 0 && !r.Daemon.HasEtcd:
		return fault.Errorf("the write key turns in the KMS, and all that keyturn could do is rewrite").WithHint("give the daemon the etcd flags")
	}
	return r.preview(ctx)
}

func (r *Rotation) preview(ctx context.Context) (err error) {
	if r.Steps, err = r.daemon.Route(ctx, r.next.Bytes()); r.Daemon.HasEtcd {
		r.Steps = plan.WithRewrite(r.Steps)
	}
	return err
}

// Start asks for the rewrite, then writes the new source. In that order, no
// crash leaves a new key that a second run would not recognise as a rotation.
func (r *Rotation) Start(ctx context.Context) error {
	if r.Resumed {
		return r.daemon.Rescan(ctx)
	}
	lock := flock.New(filepath.Join(r.opts.StateDir, "rotate.lock"))
	if err := lock.Lock(); err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()
	if _, err := r.readSource(); err != nil {
		return err
	}
	if err := r.daemon.AskRewrite(ctx, r.SourceHash); err != nil || r.next == r.old {
		return err
	}
	if r.opts.Output != "" {
		return r.next.Create(r.opts.Output)
	}
	if err := statedir.WriteFile(r.opts.Source, r.next.Bytes()); err != nil {
		return fault.Errorf("cannot write the source: %w", err).WithHint("if other tooling delivers it, use --output")
	}
	return nil
}

// SourcePath returns where this process finds the daemon's source.
func (r *Rotation) SourcePath() string { return r.opts.Source }

// Undelivered reports whether the new source is only in the output file.
func (r *Rotation) Undelivered() bool { return r.opts.Output != "" && r.next != r.old }
