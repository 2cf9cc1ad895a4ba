package keysearch

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/recovery"
	"github.com/keyturn-project/keyturn/internal/store/etcd"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	"github.com/keyturn-project/keyturn/internal/store/scan"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// Opening is what the private keys made of the sealed records in one snapshot, or in live etcd.
type Opening struct {
	Place string
	recovery.Opened
}

// OpenSealed adds the keys that the Identities open in a snapshot. It takes the records
// of every prefix, as a key of another cluster only fails to read.
func (f *Found) OpenSealed(snapshot *scan.Snapshot) error {
	if len(f.Identities) == 0 {
		return nil
	}
	everyPrefix := strings.TrimSuffix(ledger.RecordPrefix("/"), "#")
	stored, err := snapshot.Under(everyPrefix)
	if err != nil {
		return err
	}
	opening := Opening{Place: snapshot.Name()}
	for _, kv := range stored {
		if strings.Contains(string(kv.Key), "#"+recovery.Records) {
			opening.Add(kv.Value, f.Identities)
		}
	}
	return f.addOpening(opening)
}

// OpenSealedInEtcd is OpenSealed for a live cluster, with its overrides.
func (f *Found) OpenSealedInEtcd(ctx context.Context, client *etcd.Client) error {
	if len(f.Identities) == 0 {
		return nil
	}
	store, err := ledger.NewStore(client)
	if err != nil {
		return err
	}
	opening := Opening{Place: "etcd"}
	for _, place := range store.Places() {
		stored, err := place.List(ctx, recovery.Records)
		if err != nil {
			return err
		}
		for _, r := range stored {
			opening.Add(r.Data, f.Identities)
		}
	}
	return f.addOpening(opening)
}

// addOpening gives each key a config of its own, so that a forged one cannot shadow its namesake.
func (f *Found) addOpening(opening Opening) error {
	for _, key := range opening.Keys {
		file, err := config.Render([]config.Block{{Resources: []string{config.Everything}, Entries: []config.Entry{key.Entry}}})
		if err != nil {
			return err
		}
		f.Add(file, Place{Path: "a sealed record in " + opening.Place, Sealed: true})
	}
	f.Openings = append(f.Openings, opening)
	return nil
}

// Served returns the patterns of the resources that a secret is recorded to have served.
func (f *Found) Served(fingerprint string) (patterns []string) {
	written := slices.DeleteFunc(slices.Clone(f.Files), func(file *config.File) bool { return f.Place(file.Hash()).Sealed })
	keys := recovery.KeysOf(written...)
	for _, opening := range f.Openings {
		keys = append(keys, opening.Keys...)
	}
	for _, key := range keys {
		if key.Key.Fingerprint == fingerprint {
			patterns = append(patterns, key.Resources...)
		}
	}
	return patterns
}

// Notes says what was opened, and why anything was not.
func (o Opening) Notes() (notes []string) {
	place := text.Safe(o.Place)
	switch {
	case o.Records == 0:
		notes = append(notes, fmt.Sprintf("There are no sealed records in %s, so a recovery key opens nothing there.", place))
	case len(o.Keys) > 0:
		notes = append(notes, fmt.Sprintf("The recovery key opened %s in %s.", text.Count(len(o.Keys), "key"), place))
	case o.Others > 0:
		notes = append(notes, fmt.Sprintf("warning: this is not the recovery key of %s, which has %s for %.1000s",
			place, text.Count(o.Others, "sealed record"), text.Safe(strings.Join(o.Recipients, ", "))))
	}
	if o.Damaged > 0 {
		notes = append(notes, fmt.Sprintf("warning: skipped %s in %s", text.Count(o.Damaged, "damaged or forged record"), place))
	}
	if o.Newer > 0 {
		notes = append(notes, fmt.Sprintf("warning: skipped %s in %s that only a later keyturn opens", text.Count(o.Newer, "record"), place))
	}
	return notes
}
