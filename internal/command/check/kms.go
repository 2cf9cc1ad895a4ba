package check

import (
	"context"
	"fmt"
	"slices"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/kmsplugin/kmsclient"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	"github.com/keyturn-project/keyturn/internal/store/scan"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// checkPlugins reports whether each of the file's KMS plugins encrypts and decrypts.
func (c *checker) checkPlugins(ctx context.Context) (healthy bool) {
	healthy = true
	for _, r := range kmsclient.Probe(ctx, c.file.KMSEntries()...) {
		if r.Err != nil {
			healthy = false
			c.find(Finding{
				status.Unknown, status.KMSUnhealthy, fmt.Sprintf("KMS provider %q is not working: %s", r.Key, fault.Message(r.Err)),
				"mend the plugin or its endpoint; on a machine that has no plugin, pass --offline",
			})
		}
	}
	return healthy
}

// findLostKeys says no to any file while a plugin that is in use has lost a key:
// loading it would empty the cache that still reads those objects.
func (c *checker) findLostKeys(lost scan.LostKeys) {
	var inUse scan.LostKeys
	for _, e := range c.file.KMSEntries() {
		if c.Current == nil || slices.ContainsFunc(c.Current.KMSEntries(), func(old config.Entry) bool { return old.Key == e.Key }) {
			inUse = append(inUse, lost.Of(e.Key.String())...)
		}
	}
	if err := inUse.Err(); err != nil {
		c.find(findingOf(status.False, status.KMSUnhealthy, err))
	}
}

// trySamples has the file's plugins decrypt the members' samples, and each new
// endpoint what the old one of its name encrypts.
func (c *checker) trySamples(ctx context.Context) {
	if l := c.survey.Ledger; l != nil {
		for name, m := range l.Members {
			for _, sample := range m.Samples {
				c.try(ctx, name, sample)
			}
		}
	}
	if c.Current == nil {
		return
	}
	for _, old := range c.Current.KMSEntries() {
		if e, ok := c.namesake(old.Key); ok && e.Key != old.Key {
			if sample, err := (ledger.Plugins{}).Seal(ctx, old); err == nil {
				c.try(ctx, c.in.Self.Name, sample)
			}
		}
	}
}

// try records whether the file decrypts a member's sample. An outage records nothing.
func (c *checker) try(ctx context.Context, writer string, sample ledger.Sample) {
	e, ok := c.namesake(sample.Key)
	if !ok {
		return
	}
	if passed, err := (ledger.Plugins{}).Open(ctx, e, sample); err == nil {
		c.in.Trials[plan.Trial{Reader: c.in.Self.Name, Writer: writer, ReaderKey: e.Key, WriterKey: sample.Key}] = passed
	}
}

// namesake returns the file's KMS provider of key's name.
func (c *checker) namesake(key config.Key) (config.Entry, bool) {
	for _, e := range c.file.KMSEntries() {
		if e.Key.Named() == key.Named() {
			return e, true
		}
	}
	return config.Entry{}, false
}
