package check

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/fault"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/resource"
	"github.com/keyturn-project/keyturn/internal/scan"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/text"
)

const crdResource = "customresourcedefinitions.apiextensions.k8s.io"

// row is the objects of one resource under one key.
type row struct {
	resource string
	key      config.Key
}

// readObjects decrypts all that etcd holds with the file.
func (c *checker) readObjects(ctx context.Context) {
	var known []config.Shape
	if c.Current != nil {
		known = append(known, c.Current.Shape())
	}
	for _, m := range append([]plan.Member{c.in.Self}, c.in.Peers...) {
		known = slices.Concat(known, m.Running, m.Draining)
	}
	unreadable, crds := map[string]row{}, []string{}
	result, err := scan.Run(ctx, scan.Etcd(c.Etcd), scan.Options{
		Config: c.file, Known: known, Progress: c.Progress, Timeout: c.Timeout,
		Visit: func(o scan.Object) error {
			if o.Err != nil {
				unreadable[o.Path] = row{o.Resource, o.Key}
			}
			if o.Resource == crdResource {
				crds = append(crds, o.Name)
			}
			return nil
		},
	})
	switch {
	case err != nil:
		c.find(findingOf(Unknown, status.NoEvidence, fmt.Errorf("the scan was cut short: %w", err)))
		return
	case result.Empty:
		c.find(Finding{
			Unknown, status.NoEvidence, fmt.Sprintf("etcd holds nothing under %q, which proves nothing about the file", c.Etcd.Prefix()),
			"check that this is the cluster's etcd, and that --etcd-prefix is the API server's",
		})
		return
	case len(result.Unmapped) > 0:
		c.find(Finding{
			Unknown, status.UnknownPath, fmt.Sprintf("etcd holds %q, which belongs to no resource that this keyturn knows", result.Unmapped[0]),
			`upgrade keyturn; "keyturn scan" shows the key that it is under`,
		})
	}
	lost := c.reportLost(c.withoutLostAlready(ctx, unreadable))
	c.tally(result, lost)
	c.warnOfMissingCRDs(crds)
}

// withoutLostAlready takes out the objects that the current config is shown not to read either.
// A copy of the file shows nothing: the edit that lost them may be in both.
func (c *checker) withoutLostAlready(ctx context.Context, unreadable map[string]row) map[string]row {
	if c.Current == nil || c.Current.Hash() == c.file.Hash() || len(unreadable) == 0 {
		return unreadable
	}
	resources := map[string]bool{}
	for _, r := range unreadable {
		resources[r.resource] = true
	}
	var already []string
	_, err := scan.Run(ctx, scan.Etcd(c.Etcd), scan.Options{
		Config: c.Current, Known: []config.Shape{c.file.Shape()}, Resources: func(name string) bool { return resources[name] },
		Timeout: c.Timeout,
		Visit: func(o scan.Object) error {
			if _, ok := unreadable[o.Path]; ok && o.Err != nil {
				delete(unreadable, o.Path)
				already = append(already, o.Path)
			}
			return nil
		},
	})
	if err != nil {
		c.warn("cannot tell whether the current config reads the objects that the file does not: %s", fault.Message(err))
	}
	if len(already) > 0 {
		c.warn(`neither the file nor the current config can read %s, such as %q; "keyturn scan" names them`, text.Count(len(already), "object"), already[0])
	}
	return unreadable
}

// reportLost makes a finding for each key whose objects would become unreadable.
func (c *checker) reportLost(paths map[string]row) map[row]int64 {
	type loss struct {
		key config.Key
		// listed is whether the file has a key of that name for the resource.
		listed bool
	}
	var losses []loss
	lost, objects, resources := map[row]int64{}, map[loss]int{}, map[loss][]string{}
	for _, path := range slices.Sorted(maps.Keys(paths)) {
		r := paths[path]
		_, listed := c.file.Shape().Find(r.resource, r.key)
		l := loss{r.key, listed}
		if objects[l]++; objects[l] == 1 {
			losses = append(losses, l)
		}
		if lost[r]++; lost[r] == 1 {
			resources[l] = append(resources[l], r.resource)
		}
	}
	for _, l := range losses {
		what := fmt.Sprintf("%s (%s)", text.Count(objects[l], "object"), plan.Abridge(resources[l]))
		f := Finding{Verdict: No, Reason: status.KeyMissing}
		switch {
		case l.listed && l.key == config.Plaintext:
			f.Message, f.Hint = what+" are stored unencrypted, and do not decode", `"keyturn scan" names them; pass --current to leave out what is unreadable already`
		case l.listed:
			c.wrongKey = true
			f.Message = fmt.Sprintf("the file's %s does not decrypt %s stored under that name", l.key, what)
			f.Hint = "restore the secret or the KMS endpoint that wrote them, and give the new one a new name"
		case l.key == config.Plaintext:
			f.Message = fmt.Sprintf("%s stored unencrypted would become unreadable", what)
			f.Hint = `keep "identity: {}" as their last provider until "keyturn rewrite" has encrypted them`
		default:
			f.Message = fmt.Sprintf("%s stored under %s would become unreadable", what, l.key)
			f.Hint = `keep that key as a reader of them until "keyturn rewrite" has moved them to the write key`
		}
		c.find(f)
	}
	return lost
}

// tally fills in Usage, and gives the planner the objects that no finding has
// covered. Those that no config reads still hold up their key's retirement.
func (c *checker) tally(result *scan.Result, lost map[row]int64) {
	var rows []plan.Usage
	for _, u := range result.Usage {
		if u.Resource == "" {
			continue
		}
		if n := len(rows); n == 0 || rows[n-1].Resource != u.Resource || rows[n-1].Key != u.Key { // else another KMS key ID
			rows = append(rows, plan.Usage{Resource: u.Resource, Key: u.Key})
		}
		rows[len(rows)-1].Objects += u.Objects
		rows[len(rows)-1].Unreadable += u.Unreadable
	}
	c.Revision, c.in.Offline, c.in.Stored, c.readable = result.Revision, false, &plan.Stored{}, &plan.Stored{}
	for _, u := range rows {
		if u.Key != config.Plaintext || u.Unreadable > 0 || hasRule(c.file, u.Resource) || hasRule(c.Current, u.Resource) {
			c.Usage = append(c.Usage, Usage{u.Resource, u.Key.String(), u.Objects, u.Unreadable})
		}
		n := min(lost[row{u.Resource, u.Key}], u.Unreadable)
		if u.Objects, u.Unreadable = u.Objects-n, u.Unreadable-n; u.Objects > 0 {
			c.in.Stored.Usage = append(c.in.Stored.Usage, u)
		}
		if u.Objects, u.Unreadable = u.Objects-u.Unreadable, 0; u.Objects > 0 {
			c.readable.Usage = append(c.readable.Usage, u)
		}
	}
}

func hasRule(f *config.File, name string) bool {
	if f == nil {
		return false
	}
	_, ok := config.Match(f.Shape().Rules, name)
	return ok
}

// warnOfMissingCRDs finds rules that may be misspelt, and would then leave what was meant in plaintext.
func (c *checker) warnOfMissingCRDs(crds []string) {
	served := append(resource.Builtin(), crds...)
	for _, pattern := range config.Patterns(c.file.Shape()) {
		rule := map[string]bool{pattern: true}
		if !slices.ContainsFunc(served, func(name string) bool { _, ok := config.Match(rule, name); return ok }) {
			c.warn("the file lists %q, but the cluster has no such CustomResourceDefinition; if the name is misspelt, what you meant is not encrypted", pattern)
		}
	}
}
