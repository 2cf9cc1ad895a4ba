package gate

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/klog/v2"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// tend brings the record into line with the published file: it settles a publish that
// was cut short, and deals with whatever someone else has done to the file.
func (g *Gate) tend(ctx context.Context) error {
	content, err := g.cfg.Disk.ReadPublished()
	if err != nil {
		return err
	}
	hash := config.Hash(content.Data)
	if err := g.settle(content, hash); err != nil {
		return err
	}
	if g.Published == nil || g.Published.Hash() != g.record.Published {
		g.Published, _ = g.cfg.Disk.Get(g.record.Published)
	}
	if len(content.Data) == 0 {
		return g.restore(ctx, "was deleted or emptied")
	}
	if err := g.cfg.Disk.Put(content.Data); err != nil {
		return fmt.Errorf("cannot archive the published file: %w", err)
	}
	if g.Published == nil || g.Published.Hash() != hash {
		f, err := config.Parse(content.Data)
		if err == nil && g.Published != nil {
			err = f.Strict() // only the file that we start from may be one that newer servers refuse
		}
		if err != nil {
			return g.replaceDamaged(ctx, content, err)
		}
		g.accept(ctx, f, content)
	}
	if last, _ := g.Tracker.Published(); g.HasServer && (!g.Tracker.Given || last.Hash != hash) {
		g.Tracker.Adopt(g.Published.Shape(), content.Changed)
	}
	return nil
}

// settle finds out whether a pending publish took place.
func (g *Gate) settle(content statedir.Content, hash string) error {
	pending := g.record.Pending
	if pending == nil {
		return nil
	}
	f, archived := g.cfg.Disk.Get(pending.Hash)
	switch {
	case !archived:
		g.record.Pending, g.Tracker.Given = nil, false // start over from what is there
		return nil
	case content.Stamp == pending.Stamp && hash != pending.Hash:
		g.record.Pending = nil
		if g.HasServer {
			g.Tracker.Withdraw(f.Shape())
		}
	default:
		g.recordPublish(f, content.Changed, "", 0)
	}
	return g.save()
}

// accept takes a file that keyturn did not write as the published one. It is
// not undone, because the API server may already be writing under its keys.
func (g *Gate) accept(ctx context.Context, f *config.File, content statedir.Content) {
	log := klog.FromContext(ctx).WithValues("path", g.cfg.Disk.PublishedPath(), "hash", f.Hash())
	previous := g.record.Published
	g.Published, g.record.Published = f, f.Hash()
	switch previous {
	case f.Hash(): // only its archived copy was lost
	case "":
		log.Info("Starting from the file at the published path")
		g.log(ctx, statedir.Adopted, f.Hash(), "")
	default:
		if !slices.Contains(g.record.Overwritten, previous) {
			g.record.Overwritten = append(slices.Clip(g.record.Overwritten), previous)
		}
		g.Requests.dropApprovals() // they were given for the way from another file
		if g.Tracker.Given {
			g.Tracker.Overwrite(f.Shape(), content.Changed)
		}
		g.foreign(ctx, "was changed by someone else; that version is archived as "+text.ShortHash(f.Hash())+", and its keys count as possibly in use")
		g.log(ctx, statedir.Foreign, f.Hash(), "")
	}
}

// replaceDamaged deals with a published file that is not a config.
func (g *Gate) replaceDamaged(ctx context.Context, content statedir.Content, cause error) error {
	if g.Published == nil {
		return fmt.Errorf("the published file %s is not a config that keyturn can start from, and may hold keys; mend it or delete it: %w",
			g.cfg.Disk.PublishedPath(), cause)
	}
	if latest := g.Tracker.Latest; g.Tracker.Given && (latest == nil || !latest.ReportsHash) {
		// Older servers pass over fields that they do not know, so this one may have loaded it.
		g.Tracker.Overwrite(plan.Unknown, content.Changed)
		if err := g.save(); err != nil {
			return err
		}
		defer func() { g.Tracker.Overwrite(g.Published.Shape(), g.cfg.Now()) }()
	}
	hash := config.Hash(content.Data)
	g.log(ctx, statedir.Foreign, hash, "not a valid config")
	return g.restore(ctx, "was overwritten with something that is not a config; that is archived as "+text.ShortHash(hash))
}

// restore puts back the file that was published last, if there was one.
func (g *Gate) restore(ctx context.Context, what string) error {
	if g.Published == nil || g.remembersTooOld(ctx) {
		g.record.Published, g.Tracker.Given = "", false
		g.Tracker.Evidence, g.Tracker.Origin = "", ""
		return nil
	}
	if err := g.cfg.Disk.Publish(g.Published); err != nil {
		return fmt.Errorf("cannot restore the published file, which %s: %w", what, err)
	}
	g.foreign(ctx, what+", and has been restored")
	g.log(ctx, statedir.Restored, g.Published.Hash(), "")
	if g.HasServer && !g.Tracker.Given {
		g.Tracker.Adopt(g.Published.Shape(), g.cfg.Now())
	}
	return nil
}

// foreign reports that someone else has touched the published file.
func (g *Gate) foreign(ctx context.Context, what string) {
	g.Tamperings++
	g.TamperedAt, g.Tampering = g.cfg.Now(), "the published file "+what
	klog.FromContext(ctx).Error(nil, "The published file "+what, "path", g.cfg.Disk.PublishedPath())
}

// log adds to the history. The archive is what counts, so a failure stops nothing.
func (g *Gate) log(ctx context.Context, kind statedir.EventKind, hash, detail string) {
	if err := g.cfg.Disk.Log(statedir.Event{Time: g.cfg.Now(), Kind: kind, Hash: hash, Detail: detail}); err != nil {
		klog.FromContext(ctx).Error(err, "Cannot add to the history")
	}
}
