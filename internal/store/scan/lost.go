package scan

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/kmsplugin/kmsclient"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// LostKey is a key that stored objects need, and that their KMS no longer
// decrypts with. A running API server has the seeds that it has used in a
// cache, which may be their last copy, and which any reload or restart empties.
type LostKey struct {
	// Key is the provider, without a fingerprint.
	Key     config.Key
	KeyID   string
	Objects int64
	Refusal *kmsclient.RefusedError
	// unmovable means that the API server takes such objects to be up to date, and
	// would not store them afresh: it writes with this provider and this key ID.
	unmovable bool
}

// LostKeys is what Result.Lost holds.
type LostKeys []LostKey

// FindLost is the cheapest scan that fills in Result.Lost and Result.Wrapped
// for the KMS v2 providers of file: one Decrypt for each seed. The other counts
// of unreadable objects mean nothing. Without such a provider, it reads nothing.
func FindLost(ctx context.Context, src Source, file *config.File) (*Result, error) {
	if !slices.ContainsFunc(file.KMSEntries(), func(e config.Entry) bool { return isKMSv2(e.Key) }) {
		return &Result{}, nil
	}
	return Run(ctx, src, Options{Config: file, Depth: Seeds, onlyKMSv2: true, Resources: underKMSv2(file)})
}

// CountKMSv2 is FindLost without the Decrypt calls. It fills in Result.Usage.
func CountKMSv2(ctx context.Context, src Source, file *config.File) (*Result, error) {
	return Run(ctx, src, Options{Config: file, Depth: Prefixes, Resources: underKMSv2(file)})
}

func isKMSv2(key config.Key) bool { return key.Provider == config.KMSv2 }

func underKMSv2(file *config.File) func(resource string) bool {
	return func(resource string) bool { return slices.ContainsFunc(file.Shape().Keys(resource), isKMSv2) }
}

// note counts an object, if its KMS has refused it.
func (l *LostKeys) note(o Object, file *config.File) {
	refusal, ok := errors.AsType[*kmsclient.RefusedError](o.Err)
	if !ok {
		return
	}
	i := slices.IndexFunc(*l, func(lost LostKey) bool { return lost.Key == o.Key && lost.KeyID == o.KeyID })
	if i < 0 {
		i, *l = len(*l), append(*l, LostKey{Key: o.Key, KeyID: o.KeyID, Refusal: refusal})
	}
	(*l)[i].Objects++
	if file.Shape().WriteKey(o.Resource).Named() == o.Key && refusal.KeyID == o.KeyID {
		(*l)[i].unmovable = true
	}
}

// Of returns the keys that one provider has lost. It is named as in "kms-v2/vault".
func (l LostKeys) Of(provider string) LostKeys {
	return slices.DeleteFunc(slices.Clone(l), func(lost LostKey) bool { return lost.Key.String() != provider })
}

// Objects counts the objects that need the keys.
func (l LostKeys) Objects() (n int64) {
	for _, lost := range l {
		n += lost.Objects
	}
	return n
}

// Err says what is lost and how to rescue it, in the same words for the daemon
// and every command. It is nil if nothing is.
func (l LostKeys) Err() error {
	if len(l) == 0 {
		return nil
	}
	var losses []string
	rescue := `run "keyturn rewrite" now`
	for _, lost := range l {
		loss := fmt.Sprintf("KMS provider %s no longer decrypts %s", lost.Key, text.Count(lost.Objects, "stored object"))
		if lost.KeyID != "" {
			loss += fmt.Sprintf(" (key ID %s)", lost.KeyID)
		}
		losses = append(losses, text.Safe(loss))
		if lost.unmovable {
			rescue = `save the objects with "kubectl get -o yaml" now, since "keyturn rewrite" moves nothing until the plugin reports a new key ID`
		}
	}
	return fault.Errorf("%s, and the API server's cache may have the last copy of their key: do not restart the API server; %s", strings.Join(losses, "; "), rescue).
		WithHint("or give the KMS its old key back; the plugin's answer was: %s", errors.Unwrap(l[0].Refusal))
}

// currentKeyIDs asks each KMS v2 provider that objects are stored under.
func (r *Result) currentKeyIDs(ctx context.Context, file *config.File) map[config.Key]string {
	inUse := slices.DeleteFunc(file.KMSEntries(), func(e config.Entry) bool {
		return !isKMSv2(e.Key) || !slices.ContainsFunc(r.Wrapped, func(w Wrapped) bool { return w.Key == e.Key.Named() })
	})
	keyIDs := map[config.Key]string{}
	for _, probe := range kmsclient.Probe(ctx, inUse...) {
		keyIDs[probe.Key.Named()] = probe.KeyID
	}
	return keyIDs
}
