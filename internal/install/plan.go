// Package install works out which files put keyturn beside a kube-apiserver,
// and writes them. Planning only reads, so a plan can be shown before it is
// applied, and a machine that is already set up gets an empty plan.
package install

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/rogpeppe/go-internal/diff"

	"github.com/keyturn-project/keyturn/internal/fault"
	"github.com/keyturn-project/keyturn/internal/statedir"
)

// Plan is what an installation would do.
type Plan struct {
	// Changes are in an order in which the machine can stop after any of them.
	Changes []Change `json:"changes"`
	// Warnings are what the operator should know before applying the plan.
	Warnings []string `json:"warnings,omitempty"`
	// Next is what is left for the operator to do afterwards.
	Next []string `json:"next,omitempty"`

	host host
}

// Action is what a change does to its path.
type Action string

// The actions.
const (
	Create Action = "create"
	Update Action = "update"
)

// Change is one file or directory.
type Change struct {
	Action Action `json:"action"`
	// Path is as the machine sees it, without the root.
	Path    string `json:"path"`
	Summary string `json:"summary"`
	// Diff is empty for a file that holds a key.
	Diff string `json:"diff,omitempty"`

	write func(path string) error
}

func newPlan(root string) *Plan { return &Plan{Changes: []Change{}, host: host(root)} }

// Apply makes the changes, each one atomically.
func (p *Plan) Apply() error {
	for _, c := range p.Changes {
		if err := p.host.requireInside(c.Path); err != nil {
			return err
		}
	}
	for _, c := range p.Changes {
		if err := c.write(p.host.path(c.Path)); err != nil {
			return fault.Errorf("cannot %s %s: %w", c.Action, c.Path, err).
				WithHint("what was written so far is harmless; mend this and run the command again")
		}
	}
	return nil
}

func (p *Plan) warn(format string, args ...any) {
	p.Warnings = append(p.Warnings, fmt.Sprintf(format, args...))
}

func (p *Plan) next(format string, args ...any) {
	p.Next = append(p.Next, fmt.Sprintf(format, args...))
}

// dir plans a private directory.
func (p *Plan) dir(path, summary string) {
	if p.host.exists(path) {
		return
	}
	p.Changes = append(p.Changes, Change{Action: Create, Path: path, Summary: summary, write: func(path string) error {
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		return os.MkdirAll(path, 0o700)
	}})
}

// secret plans a private file whose content is never shown.
func (p *Plan) secret(path, summary string, data []byte) {
	action := Create
	if p.host.exists(path) {
		action = Update
	}
	p.Changes = append(p.Changes, Change{Action: action, Path: path, Summary: summary, write: func(path string) error {
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		return statedir.WriteFile(path, data)
	}})
}

// file plans a file with a diff, unless it already has this content. A new
// file gets mode, and an old one keeps its own.
func (p *Plan) file(path, summary string, data []byte, mode fs.FileMode) error {
	old, err := p.host.read(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if bytes.Equal(old, data) {
		return nil
	}
	p.secret(path, summary, data)
	c := &p.Changes[len(p.Changes)-1]
	from := path
	if c.Action == Create {
		from = os.DevNull
		write := c.write
		c.write = func(path string) error {
			if err := write(path); err != nil {
				return err
			}
			return os.Chmod(path, mode)
		}
	}
	_, unified, _ := bytes.Cut(diff.Diff(from, old, path, data), []byte("\n")) // drop the "diff" line
	c.Diff = string(unified)
	return nil
}
