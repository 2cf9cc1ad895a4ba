package rotation

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	"github.com/keyturn-project/keyturn/internal/store/scan"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// scheduleInterval is well inside the shortest window, which is a minute.
const scheduleInterval = 15 * time.Second

// Cluster is what one member sees at a moment.
type Cluster struct {
	// Member is its name, and Names are those of all members.
	Member string
	Names  []string
	// Source and Published are nil if there is none.
	Source, Published *config.File
	SourceHash        string
	// Known is false while the members or the API servers could not be read.
	Known bool
	// KeyIDs are those that the published file's KMS v2 providers have now.
	KeyIDs map[string]string
	// Usage is that of the last scan of all objects, if there is one.
	Usage []scan.Usage
	// RewriteFor is the source for which a rewrite has been asked here.
	RewriteFor string
	// WasPublished reports whether a rotation's keys have ever been the write keys here.
	WasPublished func(*ledger.Rotation) bool
	// Readiness says whether a scheduled rotation could start.
	Readiness
}

// Config connects a Rotator to a daemon.
type Config struct {
	Policy Policy
	Clock  clock.PassiveClock
	// Store is nil without etcd.
	Store Store
	Dir   *statedir.Dir
	// Observe returns false until the first pass has ended.
	Observe    func() (Cluster, bool)
	AskRewrite func(sourceHash string)
	// Start starts a scheduled rotation, if the source and the record are still those in the input.
	Start func(context.Context, Input, Decision) error
}

// Schedule is where the schedule stands.
type Schedule struct {
	Policy Policy
	// Decision is nil until there is a published file.
	Decision *Decision
	// Failure is why the last attempt came to nothing, and SaveErr why the ages are not on disk.
	Failure, SaveErr error
}

// Rotator is a member's part in turning the keys.
type Rotator struct {
	cfg Config

	// etcd is held from reading or writing the records until they are cached, so
	// that an older answer never replaces a newer one.
	etcd    sync.Mutex
	records atomic.Pointer[Records]
	// outdated means that the cached records could not be read again, or may have changed.
	outdated atomic.Bool
	ages     atomic.Pointer[Ages]
	schedule atomic.Pointer[Schedule]
	proof    atomic.Pointer[Proof]

	// The rest belongs to Sync.
	watch    watch
	attempts attempts
	saved    Ages
	// logged is the revision of the record that the history was last brought up to.
	logged int64
}

// New returns a Rotator that does nothing until Sync.
func New(cfg Config) (*Rotator, error) {
	ages, err := readAges(cfg.Dir)
	r := &Rotator{cfg: cfg, saved: ages}
	r.ages.Store(&ages)
	r.records.Store(new(Records))
	r.outdated.Store(cfg.Store != nil)
	if cfg.Policy.Every > 0 {
		r.schedule.Store(&Schedule{Policy: cfg.Policy})
	}
	return r, err
}

// Rotations returns the cluster's record as it was last read.
func (r *Rotator) Rotations() ledger.Rotations { return r.records.Load().Rotations }

// Ages returns those of the write keys, as of the last Sync.
func (r *Rotator) Ages() Ages { return *r.ages.Load() }

// Schedule returns nil if there is none.
func (r *Rotator) Schedule() *Schedule { return r.schedule.Load() }

// Rewritten takes in a rewrite that ended with nothing stale.
func (r *Rotator) Rewritten(p Proof) { r.proof.Store(&p) }

// Outdate has the next Sync read the records again.
func (r *Rotator) Outdate() { r.outdated.Store(true) }

// Refresh reads the records now.
func (r *Rotator) Refresh(ctx context.Context) error {
	if r.cfg.Store == nil {
		return nil
	}
	r.etcd.Lock()
	defer r.etcd.Unlock()
	records, err := Load(ctx, r.cfg.Store)
	if err == nil {
		r.records.Store(&records)
	}
	return err
}

// Begin makes a rotation the cluster's, if the record is still at the revision that it was decided on.
func (r *Rotator) Begin(ctx context.Context, rotation ledger.Rotation, revision int64) error {
	if err := r.Refresh(ctx); err != nil {
		return err
	}
	record := r.Rotations()
	record.Current, record.Revision = &rotation, revision
	return r.swap(ctx, record)
}

// Abandon takes the unfinished rotation out of the record and returns it, unless only
// is set and is another. It returns nil if it took none. No file and no key is touched.
func (r *Rotator) Abandon(ctx context.Context, only *ledger.Rotation) (*ledger.Rotation, error) {
	err := r.Refresh(ctx)
	record := r.Rotations()
	current := record.Current
	if err != nil || current == nil || (only != nil && !only.Is(current)) {
		return nil, err
	}
	record.Current = nil
	return current, r.swap(ctx, record)
}

// swap replaces the record of rotations, if it is still at next.Revision.
func (r *Rotator) swap(ctx context.Context, next ledger.Rotations) error {
	return r.write(func(records *Records) error {
		records.Rotations = next
		return r.cfg.Store.SwapRotations(ctx, &records.Rotations)
	})
}

// write runs change, which stores records in etcd, and caches the result. After an error
// they may have been stored or not, so the next Sync reads them again.
func (r *Rotator) write(change func(*Records) error) error {
	r.etcd.Lock()
	defer r.etcd.Unlock()
	records := *r.records.Load()
	if err := change(&records); err != nil {
		r.Outdate()
		return err
	}
	r.records.Store(&records)
	return nil
}

// Sync is a loop.Sync, to be woken after each pass of the gate.
func (r *Rotator) Sync(ctx context.Context) time.Duration {
	if err := r.follow(ctx); err != nil {
		r.Outdate()
		klog.FromContext(ctx).V(1).Info("Cannot follow the record of rotations", "err", err)
	}
	r.chronicle(ctx)
	if in, ok := r.Input(); ok {
		r.keepSchedule(ctx, in, r.keepAges(ctx, in.Ages, in.Unknown == nil && in.Hold == nil))
	}
	if r.cfg.Policy.Every == 0 {
		return 0
	}
	return scheduleInterval
}

// follow takes the next step of the rotation under way.
func (r *Rotator) follow(ctx context.Context) error {
	if r.outdated.Swap(false) {
		if err := r.Refresh(ctx); err != nil {
			return err
		}
	}
	record := r.Rotations()
	if record.Current == nil {
		r.watch = watch{} // a restore of etcd may bring the rotation back, and the objects that it moved
	}
	cluster, ok := r.cfg.Observe()
	if !ok || r.cfg.Store == nil || cluster.Source == nil || !cluster.Known {
		return nil
	}
	step := finish(finishing{Cluster: cluster, record: record, watch: r.watch, proof: r.proof.Load(), now: r.cfg.Clock.Now()})
	r.watch = step.watch
	if step.askRewrite {
		r.proof.Store(nil)
		r.cfg.AskRewrite(cluster.SourceHash)
	}
	if step.record == nil {
		return nil
	}
	err := r.swap(ctx, *step.record)
	if err == nil && step.news != "" {
		klog.FromContext(ctx).Info(step.news, "started", record.Current.Started, "newKeys", record.Current.KeyNames())
	}
	return err
}

// chronicle adds what the record tells of to this machine's history, on which nothing depends.
func (r *Rotator) chronicle(ctx context.Context) {
	record := r.Rotations()
	if record.Revision == r.logged {
		return
	}
	r.logged = record.Revision
	for _, event := range statedir.Unrecorded(r.cfg.Dir.History(), record) {
		r.cfg.Dir.Note(ctx, event)
	}
}

// Input returns what a decision would rest on now, with the ages learnt, or false
// if nothing is published.
func (r *Rotator) Input() (Input, bool) {
	// The record is read before the cluster is observed. So if it shows a rotation as
	// complete, the published file is not from before that rotation.
	records := r.records.Load()
	cluster, ok := r.cfg.Observe()
	if !ok || cluster.Published == nil {
		return Input{}, false
	}
	in := Input{
		Policy: r.cfg.Policy, Readiness: cluster.Readiness, Now: r.cfg.Clock.Now(), Source: cluster.SourceHash,
		WriteKeys: cluster.Published.Shape().WriteKeys(), Ages: r.Ages(), Shared: records.Ages, Revision: records.Revision,
	}
	in.Last = Latest(records.Rotations, in.WriteKeys)
	// The history may be long, and is read only for a key that is new to the ages.
	var lives []statedir.Life
	if slices.ContainsFunc(in.WriteKeys, func(key config.Key) bool { return key.Provider.IsStatic() && in.Ages.Since(key).IsZero() }) {
		lives = r.cfg.Dir.Lives()
	}
	in.Made = Made(lives)
	in.FirstSeen, in.Turned = FirstSeen(in.WriteKeys, lives, records.Rotations), Turned(cluster.Usage, records.KeyIDs)
	in.Ages = Learn(in)
	return in, true
}

// keepAges stores the ages on disk, and in etcd too if that is verified to be this
// cluster's. It returns any error of the disk.
func (r *Rotator) keepAges(ctx context.Context, ages Ages, verified bool) error {
	r.ages.Store(&ages)
	known := r.records.Load()
	shared := known.Ages.with(ages)
	if r.cfg.Store != nil && verified && !r.outdated.Load() && !known.newerAges && !shared.equal(known.Ages) {
		_ = r.write(func(records *Records) (err error) { // the next Sync tries again
			records.Ages = shared
			records.agesRevision, err = agesFormat.Swap(ctx, r.cfg.Store, AgesRecord, storedAges{statedir.Version, shared}, known.agesRevision)
			return err
		})
	}
	if ages.equal(r.saved) {
		return nil
	}
	err := writeAges(r.cfg.Dir, ages)
	if err == nil {
		r.saved = ages
	}
	return err
}

// keepSchedule starts a rotation if one is due.
func (r *Rotator) keepSchedule(ctx context.Context, in Input, saveErr error) {
	if in.Every == 0 {
		return
	}
	decision := Decide(in)
	r.attempts.follow(decision)
	found := Schedule{Policy: in.Policy, Decision: &decision, SaveErr: saveErr, Failure: r.attempts.failure(in.Last.UnderWay())}
	r.schedule.Store(new(found))
	if !decision.Start || in.Now.Before(r.attempts.retryAt) {
		return
	}
	err := r.cfg.Start(ctx, in, decision)
	if errors.Is(err, ErrOvertaken) || ctx.Err() != nil {
		return
	}
	r.attempts.note(err, r.cfg.Clock.Now())
	if err != nil {
		klog.FromContext(ctx).Error(nil, "Cannot start the scheduled rotation", "detail", text.SafeLines(err.Error()))
		found.Failure = err
		r.schedule.Store(&found)
	}
}
