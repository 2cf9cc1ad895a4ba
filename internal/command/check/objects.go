package check

import (
	"context"
	"fmt"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/gate/survey"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/scan"
)

// readObjects decrypts all that etcd holds with the file.
func (c *checker) readObjects(ctx context.Context) {
	q := plan.Question{Reader: c.file}
	// The current config shows which objects were unreadable before. A copy of the file itself
	// cannot show that, as the edit that made them unreadable may be in both.
	if c.Current != nil && c.Current.Hash() != c.file.Hash() {
		q.Held = []*config.File{c.Current}
	}
	stored, result, err := survey.Read(ctx, c.Etcd, q, scan.Options{Known: c.survey.Known(), Progress: c.Progress, Timeout: c.Timeout, ListCRDs: true})
	switch {
	case err != nil:
		c.find(findingOf(status.Unknown, status.NoEvidence, fmt.Errorf("the scan was cut short: %w", err)))
		return
	case result.Empty:
		c.find(Finding{
			status.Unknown, status.NoEvidence, fmt.Sprintf("etcd holds nothing under %q, which proves nothing about the file", c.Etcd.Prefix()),
			"check that this is the cluster's etcd, and that --etcd-prefix is the API server's",
		})
		return
	}
	if cause := plan.UnknownPath(plan.Input{Source: c.file, Published: c.Current, Stored: &stored}); cause != nil {
		c.object(status.Unknown, cause)
	}
	c.Revision = result.Revision
	c.findLostKeys(result.Lost)
	corrupt := map[string]int64{}
	for _, u := range result.Usage {
		corrupt[u.Resource] += u.Corrupt
	}
	c.account(stored.Usage, corrupt)
	for _, pattern := range result.Unmatched(c.file.Shape()) {
		c.warn("the file lists %q, but the cluster has no such CustomResourceDefinition; if the name is misspelt, what you meant is not encrypted", pattern)
	}
}

// account makes a finding for each key whose objects would become unreadable,
// and gives the planner the rest. Those that are lost already still hold up
// their key's retirement.
func (c *checker) account(rows []plan.Usage, corrupt map[string]int64) {
	c.in.Offline = false
	c.in.Stored = &plan.Stored{}
	c.readable = &plan.Stored{}
	var undecrypted, missing, lost []plan.Usage
	for _, u := range rows {
		add := func(to *[]plan.Usage, objects, unreadable int64) {
			if objects > 0 {
				*to = append(*to, plan.Usage{Resource: u.Resource, Key: u.Key, Objects: objects, Unreadable: unreadable})
			}
		}
		if u.Key != config.Plaintext || u.Unreadable > 0 || hasRule(c.file, u.Resource) || hasRule(c.Current, u.Resource) {
			c.Usage = append(c.Usage, Usage{u.Resource, u.Key.String(), u.Objects, u.Unreadable})
		}
		unreadable := u.Unreadable - u.Lost
		switch _, listed := c.file.Shape().Find(u.Resource, u.Key); {
		case listed:
			add(&undecrypted, unreadable, 0)
		case u.Key == config.Plaintext: // identity would not read the corrupt ones either
			add(&undecrypted, min(unreadable, corrupt[u.Resource]), 0)
			add(&missing, unreadable-corrupt[u.Resource], 0)
		default:
			add(&missing, unreadable, 0)
		}
		add(&lost, u.Lost, 0)
		add(&c.readable.Usage, u.Objects-u.Unreadable, 0)
		add(&c.in.Stored.Usage, u.Objects-u.Unreadable+u.Lost, u.Lost)
	}

	no := func(hint, format string, args ...any) {
		c.find(Finding{status.False, status.KeyMissing, fmt.Sprintf(format, args...), hint})
	}
	for _, l := range plan.Losses(undecrypted) {
		if l.Key == config.Plaintext {
			no(`"keyturn scan" names them; pass --current to leave out what is unreadable already`, "%s are corrupt: they name no key, and do not decode", l.What())
			continue
		}
		c.wrongKey = true
		no("restore the secret or the KMS endpoint that wrote them, and give the new one a new name", "the file's %s does not decrypt %s stored under that name", l.Key, l.What())
	}
	for _, l := range plan.Losses(missing) {
		if l.Key == config.Plaintext {
			no(`keep "identity: {}" as their last provider until "keyturn rewrite" has encrypted them`, "%s stored unencrypted would become unreadable", l.What())
			continue
		}
		no(`keep that key as a reader of them until "keyturn rewrite" has moved them to the write key`, "%s stored under %s would become unreadable", l.What(), l.Key)
	}
	if len(lost) > 0 {
		c.warn(`neither the file nor the current config can read %s; "keyturn scan" names them`, plan.DescribeLosses(lost))
	}
}

func hasRule(f *config.File, name string) bool {
	if f == nil {
		return false
	}
	_, ok := config.Match(f.Shape().Rules, name)
	return ok
}
