// Package install works out which files put keyturn beside a kube-apiserver,
// and writes them. Planning only reads, so a plan can be shown before it is
// applied, and a machine that is already set up gets an empty plan.
package install

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/rogpeppe/go-internal/diff"

	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// Plan is what an installation would do.
type Plan struct {
	// Changes are in an order in which the machine can stop after any of them.
	Changes []Change `json:"changes"`
	// Warnings are what the operator should know before applying the plan.
	Warnings []string `json:"warnings,omitempty"`
	// Next is what is left for the operator to do afterwards.
	Next []string `json:"next,omitempty"`
	// RunFlags are the operator's flags for "keyturn run", those of earlier runs included.
	RunFlags []string `json:"runFlags,omitempty"`

	host host
}

// Action is what a change does to its path.
type Action string

// The actions.
const (
	Create Action = "create"
	Update Action = "update"
	Delete Action = "delete"
)

// Change is one file, directory or object of the cluster.
type Change struct {
	Action Action `json:"action"`
	// Path is as the machine sees it, without the root. An object's is relative.
	Path    string `json:"path"`
	Summary string `json:"summary"`
	// Diff is empty for a file that holds a key.
	Diff string `json:"diff,omitempty"`
	// Minor changes are left out of a summary.
	Minor bool `json:"-"`

	apply func(context.Context) error
}

func newPlan(root string) *Plan { return &Plan{Changes: []Change{}, host: host(root)} }

// Apply makes the changes, each one atomically.
func (p *Plan) Apply(ctx context.Context) error {
	for _, c := range p.Changes {
		if err := p.host.requireInside(c.Path); err != nil {
			return err
		}
	}
	for _, c := range p.Changes {
		if err := c.apply(ctx); err != nil {
			failure := fault.Errorf("cannot %s %s: %w", c.Action, c.Path, err)
			if _, hint := fault.Split(err); hint != "" {
				return failure
			}
			return failure.WithHint("what was changed so far is harmless; mend this and run the command again")
		}
	}
	return nil
}

// Append adds what a later plan does.
func (p *Plan) Append(later *Plan) {
	p.Changes = append(p.Changes, later.Changes...)
	p.Warnings = append(p.Warnings, later.Warnings...)
	p.Next = append(p.Next, later.Next...)
	p.RunFlags = later.RunFlags
}

func (p *Plan) warn(format string, args ...any) {
	p.Warnings = append(p.Warnings, fmt.Sprintf(format, args...))
}

func (p *Plan) next(format string, args ...any) {
	p.Next = append(p.Next, fmt.Sprintf(format, args...))
}

// add plans a change of a file. Its function is given the path with the root.
func (p *Plan) add(c Change, do func(path string) error) {
	c.apply = func(context.Context) error {
		path := p.host.path(c.Path)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		return do(path)
	}
	p.Changes = append(p.Changes, c)
}

func (p *Plan) writing(path string) Action {
	if p.host.exists(path) {
		return Update
	}
	return Create
}

// dir plans a private directory.
func (p *Plan) dir(path, summary string) {
	if p.host.exists(path) || slices.ContainsFunc(p.Changes, func(c Change) bool { return c.Path == path }) {
		return
	}
	p.add(Change{Action: Create, Path: path, Summary: summary, Minor: true}, func(path string) error { return os.MkdirAll(path, 0o700) })
}

// secret plans a private file whose content is never shown.
func (p *Plan) secret(path, summary string, data []byte) {
	p.add(Change{Action: p.writing(path), Path: path, Summary: summary}, func(path string) error {
		if err := makePrivate(path); err != nil && !errors.Is(err, fs.ErrNotExist) { // a file that is replaced keeps its mode
			return err
		}
		return statedir.WriteFile(path, data)
	})
}

// file plans a file with a diff, unless it already has this content. A new
// file gets mode, and an old one keeps its own.
func (p *Plan) file(path, summary string, data []byte, mode fs.FileMode) error {
	old, err := p.host.readIfThere(path)
	if err != nil || bytes.Equal(old, data) {
		return err
	}
	action, from := p.writing(path), path
	if action == Create {
		from = os.DevNull
	}
	p.add(Change{Action: action, Path: path, Summary: summary, Diff: unified(from, old, path, data)}, func(path string) error {
		if err := statedir.WriteFile(path, data); err != nil || action == Update {
			return err
		}
		return os.Chmod(path, mode)
	})
	return nil
}

// remove plans the end of a file.
func (p *Plan) remove(path, summary string) {
	if p.host.exists(path) {
		p.add(Change{Action: Delete, Path: path, Summary: summary}, os.Remove)
	}
}

func unified(oldName string, old []byte, name string, data []byte) string {
	_, hunks, _ := bytes.Cut(diff.Diff(oldName, old, name, data), []byte("\n")) // drop the "diff" line
	return string(hunks)
}
