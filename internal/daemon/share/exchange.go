package share

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"github.com/keyturn-project/keyturn/internal/rotation"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
)

// heartbeat is how often an announcement is renewed although nothing has changed.
const heartbeat = rotation.MaxSilence / 3

// Announcement is what a member says of itself.
type Announcement struct {
	Time time.Time `json:"time"`
	// Source is the hash of its source, and Generation the one that this is, or is an edit of.
	Source     string        `json:"source"`
	Generation int64         `json:"generation"`
	Standing   Standing      `json:"standing"`
	Writable   bool          `json:"writable"`
	Ages       rotation.Ages `json:"ages,omitempty"`
	Request    *request      `json:"request,omitempty"`
}

func (a Announcement) wellFormed() bool { return !a.Time.IsZero() && a.Standing != "" }

// receive keeps the generation in this member's envelope, if it has asked for it.
func (m *Member) receive(ctx context.Context, found *records) error {
	key := keyOf(envelopeKind, m.cfg.Name)
	data := found.stored[key].Data
	if len(data) == 0 {
		return nil
	}
	var source []byte
	e, _, err := verify[envelope](m.cfg.Signer, envelopeKind, m.cfg.Name, data)
	if err == nil {
		source, err = m.asking.open(m.cfg.Signer.Prefix, m.cfg.Name, e)
		if errors.Is(err, Damaged) {
			m.asking = nil // the others take this request to be answered, so make another
		}
	}
	if err != nil {
		m.ignored.count(ctx, key, data, err, m.cfg.Now())
		return nil
	}
	if err := m.keep(source); err != nil {
		return err
	}
	klog.FromContext(ctx).Info("Received a source", "generation", e.Request.Generation, "from", e.From)
	m.asking = nil
	return nil
}

// announce asks for the newest generation if there is no copy of it here. Even a
// member that may not replace its source gets one, to compare and to pass on.
func (m *Member) announce(ctx context.Context, found *records, writable bool) (err error) {
	chain := m.state.Chain
	if _, kept := m.cfg.Disk.Kept(chain.Newest().Hash); kept || len(chain) == 0 {
		m.asking = nil
	} else if m.asking == nil || !m.asking.isFor(chain) {
		if m.asking, err = ask(chain); err != nil {
			return err
		}
	}
	if said, err := m.say(ctx, found, writable); !said {
		return err
	}
	// With the request withdrawn, the envelope can go. It is emptied, not deleted,
	// so that a second answer which is on its way loses its compare-and-swap.
	key := keyOf(envelopeKind, m.cfg.Name)
	if spent := found.stored[key]; m.asking == nil && len(spent.Data) > 0 {
		if err := m.cfg.Store.Put(ctx, key, nil, spent.Revision); !errors.Is(err, ledger.ErrConflict) {
			return err
		}
	}
	return nil
}

// say writes the announcement if it has changed, or a heartbeat is due. It does not
// answer someone else's write of that record, or two daemons with one name would
// overwrite each other without end.
func (m *Member) say(ctx context.Context, found *records, writable bool) (said bool, err error) {
	_, hash, _ := m.source() // settle has said what is wrong with it
	a := Announcement{
		Time: m.announced.Time, Source: hash, Generation: m.state.Generation(hash),
		Standing: m.state.Standing(hash), Writable: writable,
	}
	if m.cfg.Ages != nil {
		a.Ages = m.cfg.Ages()
	}
	if m.asking != nil {
		public := m.asking.request // a copy, which does not keep the private key alive
		a.Request = &public
	}
	now := m.cfg.Now().UTC()
	_, exists := found.stored[keyOf(memberKind, m.cfg.Name)]
	if exists && now.Sub(a.Time).Abs() < heartbeat && reflect.DeepEqual(a, m.announced) {
		return true, nil
	}
	a.Time = now
	m.announced = Announcement{} // after an error, either may be stored
	said, err = put(ctx, m.cfg.Store, m.cfg.Signer, memberKind, m.cfg.Name, a, found)
	if said {
		m.announced = a
	}
	return said, err
}

// serve answers each request for the newest generation.
func (m *Member) serve(ctx context.Context, found *records) error {
	source, kept := m.cfg.Disk.Kept(m.state.Chain.Newest().Hash)
	if !kept {
		return nil
	}
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(found.peers)) {
		peer := found.peers[name]
		if peer.Request == nil || !peer.Request.isFor(m.state.Chain) {
			continue
		}
		// The answer has the request's secret, which its recipient is sure to accept.
		signer := Signer{m.cfg.Signer.Prefix, m.cfg.Signer.Secrets[peer.secret : peer.secret+1]}
		waiting, _, err := verify[envelope](signer, envelopeKind, name, found.stored[keyOf(envelopeKind, name)].Data)
		if err == nil && waiting.Request.equal(*peer.Request) {
			continue
		}
		e, err := peer.Request.seal(signer.Prefix, m.cfg.Name, name, source)
		if err == nil {
			_, err = put(ctx, m.cfg.Store, signer, envelopeKind, name, e, found)
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("cannot send the source to %s: %w", name, err))
		}
	}
	return errors.Join(errs...)
}
