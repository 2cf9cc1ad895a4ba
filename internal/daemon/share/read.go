package share

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// records is what one pass has found in etcd.
type records struct {
	stored  map[string]Stored
	members []string
	// chain is empty unless it is authentic.
	chain Chain
	// locked, if set, is why the chain's record can be neither used nor replaced.
	locked error
	// signAgain means that the chain is signed with a secret that nobody signs with any more.
	signAgain bool
	// peers are the other members whose announcements are authentic.
	peers map[string]peer
}

type peer struct {
	Announcement
	// secret is the index of the one that signed it.
	secret int
}

func (r *records) announcements() map[string]Announcement {
	all := map[string]Announcement{}
	for _, name := range r.members {
		all[name] = r.peers[name].Announcement
	}
	return all
}

// heard is the time in a member's last record, and whether that is earlier than in the one before.
type heard struct {
	time  time.Time
	stale bool
}

// read fetches the records, and sets aside those that cannot be trusted.
func (m *Member) read(ctx context.Context) (*records, error) {
	members, err := m.cfg.Store.Members(ctx)
	if err != nil {
		return nil, err
	}
	found := &records{members: members, peers: map[string]peer{}}
	if found.stored, err = m.cfg.Store.List(ctx); err != nil {
		return nil, err
	}
	var strangers []string // the members with a secret that this one lacks
	unanimous := true
	for _, key := range slices.Sorted(maps.Keys(found.stored)) {
		name, isMember := strings.CutPrefix(key, keyOf(memberKind, "")+"/")
		if !isMember || name == m.cfg.Name {
			continue
		}
		p, err := m.hear(name, found.stored[key].Data)
		if err == nil {
			found.peers[name] = p
		}
		if !slices.Contains(members, name) {
			continue // it has been removed, or is about to join
		}
		if err != nil {
			m.ignored.report(ctx, key, found.stored[key].Data, err, m.cfg.Now())
		}
		if errors.Is(err, Unauthentic) {
			strangers = append(strangers, name)
		}
		unanimous = unanimous && err == nil && p.secret == 0
	}
	m.readChain(ctx, found, strangers, unanimous)
	return found, nil
}

// hear checks an announcement. One that is older than the last is stale until the
// next comes, so a clock that has been set back costs one heartbeat.
func (m *Member) hear(name string, data []byte) (peer, error) {
	a, secret, err := verify[Announcement](m.cfg.Signer, memberKind, name, data)
	if err != nil {
		return peer{}, err
	}
	if last := m.heard[name]; !a.Time.Equal(last.time) {
		m.heard[name] = heard{a.Time, a.Time.Before(last.time)}
	}
	if m.heard[name].stale {
		return peer{}, Stale
	}
	return peer{a, secret}, nil
}

// readChain treats a bad chain as missing, so that it is replaced. It leaves one that
// another member may have written in good faith, with another secret or a newer
// release, or the two members would overwrite each other for ever.
func (m *Member) readChain(ctx context.Context, found *records, strangers []string, unanimous bool) {
	key := keyOf(chainKind, "")
	stored, exists := found.stored[key]
	if !exists {
		return
	}
	chain, secret, err := verify[Chain](m.cfg.Signer, chainKind, "", stored.Data)
	found.chain, found.signAgain = chain, secret > 0 && unanimous
	if err == nil && chain.compare(m.state.Chain) < 0 {
		err = Stale
	}
	if err != nil {
		m.ignored.count(ctx, key, stored.Data, err, m.cfg.Now())
	}
	switch {
	case errors.Is(err, Newer):
		found.locked = fault.Errorf("the chain of generations in etcd %w", err).
			WithHint("upgrade keyturn on this machine; if no member is newer, delete the chain's key under /keyturn/ with etcdctl")
	case errors.Is(err, Unauthentic) && len(strangers) > 0:
		found.locked = fault.Errorf("this member's --share-secret is not that of %s, so it can neither get a source nor share one", strings.Join(strangers, ", ")).
			WithHint(`give every member the same file, and restart keyturn where you change it; for one that is gone, run "keyturn member remove"`)
	}
}
