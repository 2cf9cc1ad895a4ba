package install

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/keyturn-project/keyturn/internal/store/ledger"
	"github.com/keyturn-project/keyturn/internal/store/record"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// firstKeyClaim says which machine makes the cluster's first key. The ledger cannot:
// it shows a machine only once its daemon runs, which may be long after the key was made.
type firstKeyClaim struct {
	Version int    `json:"version"`
	Member  string `json:"member"`
}

const firstKeyRecord = "first-key"

var firstKeyFormat = record.Format[firstKeyClaim]{Version: 1, Subject: "the record " + firstKeyRecord}

// isNewMember reports whether other members already use the cluster's keys, and
// this API server has no config that could be adopted. If this machine is to make
// the first key instead, it plans the claim to that.
func (s *setup) isNewMember(ctx context.Context, currentPath string) (bool, error) {
	switch {
	case s.host.exists(s.publishedPath):
		return false, nil
	case s.joining || currentPath == s.publishedPath:
		return true, nil
	case currentPath != "" || s.host.exists(s.sourcePath):
		return false, nil
	}
	const unchecked = "Nothing has checked that no other machine has made a key already"
	if s.host != "" {
		s.warn("%s, because --root is another machine.", unchecked)
		return false, nil
	}
	var peers []string
	var claim firstKeyClaim
	err := s.withStore(func(store *ledger.Store) error {
		l, err := store.Load(ctx)
		if err != nil {
			return err
		}
		peers = slices.DeleteFunc(l.Names(), func(name string) bool { return name == s.member() })
		if len(peers) == 0 {
			claim, _, err = firstKeyFormat.Load(ctx, store, firstKeyRecord)
		}
		return err
	})
	switch {
	case err != nil && s.common.Offline:
		s.warn("%s: %s", unchecked, fault.Message(err))
	case err != nil:
		return false, s.errUnchecked(err)
	case len(peers) > 0 && !s.sharing:
		return false, errSecondKey("keyturn runs on "+text.Safe(strings.Join(peers, ", ")), s.sourcePath)
	case len(peers) > 0:
		return true, nil
	case claim == firstKeyClaim{}:
		// It comes first, so that the installer which loses has written nothing.
		s.Changes = slices.Insert(s.Changes, 0, Change{
			Action: Create, Path: "etcd/" + firstKeyRecord, Summary: "this machine's claim to make the first key", Minor: true, apply: s.claimFirstKey,
		})
	case claim.Member != s.member():
		return false, s.errClaimed(claim)
	}
	return false, nil
}

// claimFirstKey fails if another installer has made its claim since this one's plan.
func (s *setup) claimFirstKey(ctx context.Context) error {
	claim := firstKeyClaim{Version: firstKeyFormat.Version, Member: s.member()}
	var lost bool
	err := s.withStore(func(store *ledger.Store) error {
		_, err := firstKeyFormat.Swap(ctx, store, firstKeyRecord, claim, 0)
		lost = errors.Is(err, record.ErrConflict)
		if lost {
			claim, _, err = firstKeyFormat.Load(ctx, store, firstKeyRecord)
		}
		return err
	})
	switch {
	case err != nil:
		return s.errUnchecked(err)
	case lost:
		return s.errClaimed(claim)
	}
	return nil
}

func (s *setup) withStore(use func(*ledger.Store) error) error {
	client, err := s.dialEtcd()
	if err != nil {
		return err
	}
	defer func() { _ = client.Close() }()
	store, err := ledger.NewStore(client)
	if err != nil {
		return err
	}
	return use(store)
}

func (s *setup) errUnchecked(err error) error {
	return fault.Unknown(fault.Errorf("no key was made, because another machine may have made one already: %w", err).
		WithHint("mend that; or put the cluster's source at %s first", s.sourcePath))
}

func (s *setup) errClaimed(claim firstKeyClaim) error {
	evidence := fmt.Sprintf("the installer on %s has set out to make one", text.Safe(claim.Member))
	return fault.Rehint(errSecondKey(evidence, s.sourcePath)).
		WithHint(`run this again once "keyturn status" answers there, or copy that machine's source here; if no machine has a key, run "keyturn init %s" first`,
			text.ShellWord(s.sourcePath))
}

func errSecondKey(evidence, source string) error {
	return fault.Errorf("no key was made, because %s, and a second key would keep the cluster from encrypting", evidence).
		WithHint("copy that machine's source to %s; or, if it shares its source and \"keyturn status\" answers there, run this again with --share", source)
}
