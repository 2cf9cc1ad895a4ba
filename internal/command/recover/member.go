package recover

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"syscall"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/daemon/control"
	"github.com/keyturn-project/keyturn/internal/daemon/share"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/scan"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// planMember plans for a machine whose daemon is running.
func (p *Plan) planMember(ctx context.Context) error {
	o := p.opts
	published, _ := config.Open(o.Member.PublishedPath) // the daemon may have published none yet
	base := cmp.Or(p.before, published)
	if base == nil {
		return fault.Errorf("this member has neither a source nor a published file").
			WithHint(`give it the cluster's source. To rebuild a cluster, stop keyturn, and move %s away first`, text.Safe(o.StateDir))
	}
	if o.Member.Status.Reason == status.SourceConflict {
		return &o.Member.Status.Cause
	}
	base, err := p.widen(base)
	if err != nil {
		return err
	}
	if o.Snapshot == nil {
		// The daemon sees these objects too, and so can prove that a name has to change hands.
		base, err = p.withoutNamesakes(base)
	} else {
		err = p.planNames(base, cmp.Or(published, base))
	}
	if err != nil {
		return err
	}
	if err := p.extend(base); err != nil {
		return err
	}
	if len(p.NewKeys) > 0 {
		p.warn("the source gets a new key, so run this on one member only. Without sharing, deliver this source to the others")
	}
	if o.Snapshot != nil {
		if err := p.planRestore(ctx); err != nil {
			return err
		}
	}
	p.Next = append(p.Next, Step{"Once the cluster is up, on one machine, move the objects to the write key", []string{
		p.keyturn("wait", "--for=live"), p.keyturn("rewrite"),
	}})
	return nil
}

// planNames handles a needed key whose name this member has used for another secret. The
// daemon refuses such a key unless it decrypts stored objects, which it cannot before the
// restore, or is in the archive. So it is put in the archive.
func (p *Plan) planNames(source, published *config.File) error {
	if clashes := slices.Concat(p.clashes(source.Shape()), p.clashes(published.Shape())); len(clashes) > 0 {
		return fault.Errorf("the backup needs another secret for %s than the cluster now has under that name, and no config may list both. Nothing was changed.", text.Safe(clashes[0].Key.String())).
			WithHint(`while the cluster is up, free the name with "keyturn rotate --keep=0", and run this again; or restore first, and run this without --snapshot`)
	}
	archive := statedir.OpenArchive(p.opts.StateDir)
	used := archive.Shapes()
	for _, need := range p.needs.Met {
		names := func(s config.Shape) bool {
			_, found := s.Find(need.Resource, need.Key)
			return found
		}
		reads := func(s config.Shape) bool { return s.Reads(need.Resource, need.Key) }
		if need.Key.Provider.IsStatic() && slices.ContainsFunc(used, names) && !slices.ContainsFunc(used, reads) {
			p.warn("%s has stood for another secret here. The archive keeps both", text.Safe(need.Key.String()))
			p.changes = append(p.changes, func(context.Context) error { return p.archive(archive, need) })
		}
	}
	return nil
}

func (p *Plan) archive(archive *statedir.Archive, need scan.Need) error {
	i := config.BlockOf(p.after.Blocks(), need.Resource)
	f, err := config.Render([]config.Block{{Resources: p.after.Blocks()[i].Resources, Entries: []config.Entry{{Key: config.Plaintext}, need.Entry}}})
	if err != nil {
		return err
	}
	dir, err := os.Stat(p.opts.StateDir)
	if err != nil {
		return err
	}
	owner := dir.Sys().(*syscall.Stat_t) // the daemon may not be root
	return errors.Join(archive.Put(f.Bytes()), os.Chown(archive.Path(f.Hash()), int(owner.Uid), int(owner.Gid)))
}

// awaitPublished returns once the published file has every key that has read an object.
func (p *Plan) awaitPublished(ctx context.Context) error {
	daemon := control.NewClient(p.opts.StateDir)
	_, err := control.Follow(ctx, daemon, func(r control.Report) (pending, failure error) {
		published, err := config.Open(r.PublishedPath)
		if err == nil && !slices.ContainsFunc(p.needs.Met, func(need scan.Need) bool { return !published.Shape().Reads(need.Resource, need.Key) }) {
			return nil, nil
		}
		if r.Status.Reason == status.SourceConflict {
			return &r.Status.Cause, p.settleConflict(ctx, daemon, r)
		}
		return &r.Status.Cause, nil
	})
	if err == nil {
		_ = daemon.Rescan(ctx) // only so that the status catches up sooner
	}
	return err
}

// settleConflict vouches for a shared source that is an earlier generation again, as
// when one backup is restored twice. Any other conflict is the operator's to settle.
func (p *Plan) settleConflict(ctx context.Context, daemon control.Daemon, r control.Report) error {
	summary, err := daemon.Share(ctx, "")
	switch {
	case err != nil || summary.Taking == share.Local || !summary.Standing.IsConflict():
		return err
	case summary.Standing != share.PutBack || summary.SourceHash != p.after.Hash():
		return &r.Status.Cause
	}
	_, err = daemon.Share(ctx, share.Local)
	return err
}
