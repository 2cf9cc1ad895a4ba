package share

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/klog/v2"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/rotation"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/store/record"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// Config describes one member.
type Config struct {
	Name   string
	Signer Signer
	Store  Store
	Disk   Disk
	Now    func() time.Time
	// Ages, if set, gives what to tell the others of the write keys' ages.
	Ages func() rotation.Ages
}

// Member takes part in sharing. Its methods are safe for concurrent use.
type Member struct {
	cfg  Config
	view atomic.Pointer[View]

	mu        sync.Mutex
	state     State   // as it is on disk
	asking    *asking // nil while there is a copy of the newest generation here
	announced Announcement
	// heard is each member's last authentic record, by which a replay is noticed.
	heard   map[string]heard
	ignored ignored
}

// New reads the member's state, and does nothing more until it is asked.
func New(ctx context.Context, cfg Config) (*Member, error) {
	m := &Member{cfg: cfg, heard: map[string]heard{}, ignored: newIgnored()}
	m.view.Store(&View{})
	if err := m.load(ctx); err != nil {
		return nil, err
	}
	return m, nil
}

// View returns at once, even during a pass.
func (m *Member) View() *View { return m.view.Load() }

// load ignores a state that is damaged, or is another cluster's. That loses no edit:
// a member with no state replaces its source only if that is an earlier generation.
func (m *Member) load(ctx context.Context) error {
	data, err := m.cfg.Disk.ReadState()
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	state, secret, err := verify[State](m.cfg.Signer, stateKind, "", data)
	switch {
	case errors.Is(err, Newer):
		return fault.Errorf("%s in the state directory %w", stateFile, err).WithHint("run the newer keyturn that wrote it")
	case err != nil:
		klog.FromContext(ctx).Error(nil, "Going on without the generations on this disk", "detail", stateFile+" "+err.Error())
	case secret > 0:
		return m.save(state) // signs it with the first secret, as the others may be taken away
	default:
		m.adopt(state)
	}
	return nil
}

func (m *Member) save(s State) error {
	data, err := sign(m.cfg.Signer, stateKind, "", s)
	if err == nil {
		err = m.cfg.Disk.WriteState(data)
	}
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", stateFile, err)
	}
	m.adopt(s)
	return nil
}

// adopt shows a state in the View at once, and not when the pass ends: the gate must
// know of a generation before its file appears.
func (m *Member) adopt(s State) {
	view := *m.View()
	m.state, view.State = s, s
	m.view.Store(&view)
}

// Pass does whatever is to be done now. Call it when a record, the source or the
// gate's verdict has changed, and after View.Rest. Its outcome is in the View.
func (m *Member) Pass(ctx context.Context, gate Gate) {
	m.mu.Lock()
	defer m.mu.Unlock()
	view := View{Unwritable: m.cfg.Disk.Writable()}
	m.ignored.present = nil
	found, err := m.read(ctx)
	if err == nil {
		// In this order, and each whether or not the one before has failed: a
		// member that cannot write its source can still serve the others.
		err = errors.Join(
			m.agree(ctx, found),
			m.receive(ctx, found),
			m.settle(ctx, found, gate),
			m.announce(ctx, found, view.Unwritable == nil),
			m.serve(ctx, found),
		)
		view.Members = found.announcements()
		view.Members[m.cfg.Name] = m.announced
	}
	view.State, view.Trouble = m.state, err
	view.Asking = m.asking != nil
	_, view.Source, _ = m.source() // settle has said what is wrong with it
	m.ignored.show(&view)
	m.view.Store(&view)
}

// source returns no hash and no error if there is no file.
func (m *Member) source() (data []byte, hash string, err error) {
	data, err = m.cfg.Disk.ReadSource()
	if errors.Is(err, fs.ErrNotExist) {
		return nil, "", nil
	} else if err != nil {
		return nil, "", err
	}
	return data, config.Hash(data), nil
}

// agree leaves the later of two chains both in etcd and on this disk.
func (m *Member) agree(ctx context.Context, found *records) error {
	order := found.chain.compare(m.state.Chain)
	switch {
	case found.locked != nil:
		return found.locked
	case order > 0:
		next := m.state
		next.Chain = found.chain
		return m.save(next)
	case order < 0 || found.signAgain:
		_, err := m.putChain(ctx, found, m.state.Chain)
		return err
	}
	return nil
}

func (m *Member) putChain(ctx context.Context, found *records, c Chain) (won bool, err error) {
	// The fields that a later release has added are kept, if the stored chain is authentic.
	var previous signed
	if len(found.chain) > 0 {
		previous, _ = signedFormat.Decode(found.stored[keyOf(chainKind, "")].Data) // as it was verified
	}
	body, err := record.Marshal(c, previous.Body)
	if err != nil {
		return false, err
	}
	return put(ctx, m.cfg.Store, m.cfg.Signer, chainKind, "", json.RawMessage(body), found)
}

// settle shares the source, replaces it, or leaves it.
func (m *Member) settle(ctx context.Context, found *records, gate Gate) error {
	data, hash, err := m.source()
	if err != nil {
		return err
	}
	if err := m.resume(hash); err != nil {
		return err
	}
	switch decide(m.state, hash, gate) {
	case propose:
		return m.propose(ctx, found, data, hash)
	case replace:
		return m.replace(ctx, data, hash)
	case leave:
	}
	if m.state.Standing(hash) == Current {
		if err := m.keep(data); err != nil {
			return err
		}
		return m.rebase(m.state.Chain)
	}
	if m.state.Choice.Take != "" && m.state.chosen(hash) == "" {
		next := m.state
		next.Choice = Choice{}
		return m.save(next)
	}
	return nil
}

// resume finds out what came of a proposal or a replacement that a crash or an error cut short.
func (m *Member) resume(hash string) error {
	next := m.state
	won := slices.IndexFunc(next.Chain, func(g Generation) bool {
		return g.Number > next.Base.Number && g.Hash == next.Proposed && g.Member == m.cfg.Name
	})
	if won < 0 && next.Replacing == "" {
		return nil
	}
	if won >= 0 {
		next.Base, next.Proposed = next.Chain[won], ""
	}
	if next.Replacing != "" && next.Replacing != m.cfg.Disk.SourceStamp() && next.Standing(hash) == Behind {
		next.PutBack = hash
	}
	next.Replacing = ""
	return m.save(next)
}

func (m *Member) propose(ctx context.Context, found *records, data []byte, hash string) error {
	if found.locked != nil || found.chain.compare(m.state.Chain) > 0 {
		return nil //nolint:nilerr // agree has failed, and said why
	}
	// The copy comes first, so that no generation is without one.
	if err := m.keep(data); err != nil {
		return err
	}
	if m.state.Proposed != hash {
		proposing := m.state
		proposing.Proposed = hash
		if err := m.save(proposing); err != nil {
			return err
		}
	}
	next := m.state.Chain.extend(hash, m.cfg.Name, m.cfg.Now())
	if won, err := m.putChain(ctx, found, next); !won {
		return err
	}
	klog.FromContext(ctx).Info("Shared the source", "generation", next.Newest().Number, "hash", hash)
	return m.rebase(next)
}

func (m *Member) replace(ctx context.Context, old []byte, oldHash string) error {
	newest := m.state.Chain.Newest()
	data, ok := m.cfg.Disk.Kept(newest.Hash)
	if !ok {
		return nil // it has been asked for
	}
	if oldHash != "" {
		if err := m.keep(old); err != nil {
			return err
		}
	}
	if m.cfg.Disk.Writable() == nil {
		replacing := m.state
		replacing.Replacing = m.cfg.Disk.SourceStamp()
		if err := m.save(replacing); err != nil {
			return err
		}
	}
	err := m.cfg.Disk.ReplaceSource(data, oldHash)
	if errors.Is(err, statedir.ErrChanged) {
		return nil // the next pass looks at that edit
	} else if err != nil {
		return fault.Errorf("cannot write generation %d to the source: %w", newest.Number, err).
			WithHint("let keyturn write in the source's directory, or deliver the same file yourself")
	}
	klog.FromContext(ctx).Info("Replaced the source", "generation", newest.Number, "from", newest.Member, "hash", newest.Hash, "previous", oldHash)
	return m.rebase(m.state.Chain)
}

func (m *Member) keep(data []byte) error {
	if err := m.cfg.Disk.Keep(data); err != nil {
		return fmt.Errorf("cannot keep a copy of the source: %w", err)
	}
	return nil
}

// rebase records that the source is the newest generation of c.
func (m *Member) rebase(c Chain) error {
	newest, base := c.Newest(), m.state.Base
	if base.Number == newest.Number && base.Hash == newest.Hash && m.state.Choice.Take == "" {
		return nil
	}
	return m.save(State{Chain: c, Base: newest})
}

// Take records the operator's choice between the source as it is now and the
// newest generation. Passes carry it out.
func (m *Member) Take(side Side) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	_, hash, err := m.source()
	switch {
	case err != nil:
		return err
	case side != Local && side != Cluster:
		return fmt.Errorf("%q is not %s or %s", side, Local, Cluster)
	case side == Local && hash == "":
		return fault.Errorf("there is no source on this machine").WithHint("use --take=cluster")
	case side == Cluster && len(m.state.Chain) == 0:
		return fault.Errorf("this member knows of no shared source").WithHint(`"keyturn share" says why`)
	}
	next := m.state
	next.Choice = Choice{side, hash, m.state.Chain.Newest().Hash}
	return m.save(next)
}
