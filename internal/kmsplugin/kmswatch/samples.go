package kmswatch

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/kmsplugin/kmsclient"
	"github.com/keyturn-project/keyturn/internal/store/scan"
)

// samples holds a wrapped seed for each key ID in use, by provider and oldest first.
type samples struct {
	byProvider map[config.Key][]kmsclient.Sealed
	round      int
}

// keep replaces the samples with those of a scan.
func (s *samples) keep(result *scan.Result) {
	s.byProvider = map[config.Key][]kmsclient.Sealed{}
	byAge := func(a, b scan.Wrapped) int { return cmp.Compare(a.Revision, b.Revision) }
	for _, w := range slices.SortedFunc(slices.Values(result.Wrapped), byAge) {
		if !w.Unreadable {
			s.byProvider[w.Key] = append(s.byProvider[w.Key], w.Sealed)
		}
	}
}

// anyRefused is one round, for providers with the key IDs that they write with.
// A sample that is refused is forgotten, so that it is not tried twice.
func (s *samples) anyRefused(ctx context.Context, keyIDs map[config.Entry]string) (refused bool) {
	if s.byProvider == nil {
		s.byProvider = map[config.Key][]kmsclient.Sealed{}
	}
	s.round++
	for entry, keyID := range keyIDs {
		if s.try(ctx, entry, keyID) {
			delete(s.byProvider, entry.Key.Named())
			refused = true
		}
	}
	return refused
}

// try makes two calls at most. One is for the oldest key, which is the first
// that a KMS retires, and the other for each of the rest in turn.
func (s *samples) try(ctx context.Context, entry config.Entry, keyID string) (refused bool) {
	client, err := kmsclient.Dial(entry)
	if err != nil {
		return false
	}
	defer client.Close()
	kept := s.byProvider[entry.Key.Named()]
	chosen := slices.Clone(kept[:min(1, len(kept))])
	switch {
	case !slices.ContainsFunc(kept, func(sample kmsclient.Sealed) bool { return sample.KeyID == keyID }):
		// Nothing was stored under this ID at the last scan, but by now there may be.
		if standIn, err := client.Encrypt(ctx, []byte(rand.Text())); err == nil {
			s.byProvider[entry.Key.Named()] = append(kept, standIn)
		}
	case len(kept) > 1:
		chosen = append(chosen, kept[1+s.round%(len(kept)-1)])
	}
	return slices.ContainsFunc(chosen, func(sample kmsclient.Sealed) bool {
		_, err := client.Open(ctx, sample)
		return kmsclient.IsRefused(err) || kmsclient.IsFragile(err)
	})
}
