package check

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/keyturn-project/keyturn/internal/ledger"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/text"
)

// readLedger finds out what each API server may be running, and reports whether it could.
func (c *checker) readLedger(ctx context.Context) bool {
	store, err := ledger.NewStore(c.Etcd)
	var l *ledger.Ledger
	if err == nil {
		l, err = store.Load(ctx)
	}
	var leases []ledger.Lease
	if err == nil {
		leases, err = store.LeasesUnder(ctx, cmp.Or(c.Current, c.file))
	}
	if err != nil {
		reason := status.EtcdUnavailable
		if _, damaged := errors.AsType[*ledger.FormatError](err); damaged {
			reason = status.LedgerUnreadable
		}
		c.find(findingOf(Unknown, reason, err))
		return false
	}

	c.in.Self.Name, c.in.Trials = c.selfName(l), l.Trials()
	for _, name := range l.Names() {
		m := l.Members[name]
		member := plan.Member{Name: name, Server: m.Server, SourceHash: m.SourceHash, Trouble: m.Trouble}
		if name == c.in.Self.Name {
			c.in.Self, c.in.Archived = member, slices.Concat(m.Running, m.Draining)
		} else {
			c.in.Peers = append(c.in.Peers, member)
		}
		for _, canary := range m.Canaries {
			c.try(ctx, name, canary)
		}
	}
	if published, ok := c.in.Self.Published(); ok && c.Current != nil && published.Hash != c.Current.Hash() {
		c.warn("member %q has published %s, which is not the current config given here; the file was checked against both",
			c.in.Self.Name, text.ShortHash(published.Hash))
	}
	c.in.Strangers = l.Strangers(leases, c.ownLease(l, leases), time.Now())
	if len(l.Awaited) > 0 {
		c.in.Frozen = status.Waiting.Because(status.LedgerRestored,
			"the ledger has gone backwards, as after a restore of etcd, and %s has not registered since", strings.Join(l.Awaited, ", ")).
			WithHint(`start keyturn there; if that machine is gone for good, run "keyturn member remove" with its name`)
	}
	return true
}

func (c *checker) selfName(l *ledger.Ledger) string {
	name, names := cmp.Or(c.Member, c.Hostname), l.Names()
	switch {
	case len(names) == 0 || slices.Contains(names, name):
	case c.Member == "" && len(names) == 1:
		return names[0]
	default:
		c.warn("no member is named %q, so the file was checked for a further API server beside %s; --member-name chooses one of them",
			name, strings.Join(names, ", "))
	}
	return name
}

// ownLease returns the Lease of the API server that the file is for. With no
// members that is the only live one, wherever the check runs.
func (c *checker) ownLease(l *ledger.Ledger, leases []ledger.Lease) string {
	if m, ok := l.Members[c.in.Self.Name]; ok {
		return m.Lease
	}
	if now := time.Now(); len(l.Members) == 0 && len(l.Strangers(leases, "", now)) == 1 {
		for _, lease := range leases {
			if len(l.Strangers(leases, lease.Name, now)) == 0 {
				return lease.Name
			}
		}
	}
	return ledger.LeaseName(c.Hostname)
}
