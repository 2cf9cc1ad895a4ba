package checks

import (
	"maps"
	"slices"
	"strings"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/scan"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// secretsEncrypted looks at the config, since a scan of a cluster with no Secrets shows nothing.
func (f *Facts) secretsEncrypted() status.Finding {
	if f.File == nil || f.File.Shape().WriteKey("secrets") != config.Plaintext {
		return skipped
	}
	return status.False.Finds("SecretsInPlaintext", "the published file writes Secrets in plaintext").WithHint("list secrets in the source, with a key before identity")
}

// underRevokedKeys goes by the config's key of each name, and where it has none, by the name that was revoked.
func (f *Facts) underRevokedKeys() []plan.Usage {
	return f.rows(func(u scan.Usage) int64 {
		revoked := slices.Contains(slices.Collect(maps.Values(f.Revoked)), u.Key.String())
		if f.File != nil {
			if key, found := f.File.Shape().Find(u.Resource, u.Key); found {
				revoked = f.isRevoked(key)
			}
		}
		if !revoked {
			return 0
		}
		return u.Objects
	})
}

func (f *Facts) isRevoked(key config.Key) bool {
	return key.Provider.IsStatic() && f.Revoked[key.Fingerprint] != ""
}

func (f *Facts) revokedKeys() status.Finding {
	if len(f.Revoked) == 0 {
		return skipped
	}
	const reason = string(status.KeyRevoked)
	configs := slices.Clip(f.Peers)
	if f.File != nil {
		configs = append(configs, f.File.Shape())
	}
	for _, shape := range configs {
		for _, pattern := range slices.Sorted(maps.Keys(shape.Rules)) {
			if key := shape.WriteKey(pattern); f.isRevoked(key) {
				return status.False.Finds(reason, "the revoked key %s still writes %s", text.Safe(key.String()), text.Safe(pattern)).
					WithHint(`deliver the source that "keyturn rotate --revoke" made to every machine, or run "keyturn rotate"`)
			}
		}
	}
	if stored := f.underRevokedKeys(); len(stored) > 0 {
		return status.False.Finds(reason, "under a revoked key: %s", plan.DescribeLosses(stored)).WithHint(`run "keyturn rewrite"`)
	}
	if len(f.Unaware) > 0 {
		return status.False.Finds(reason, "revoked keys could still write on %s: keyturn there is down, or too old to know of them", strings.Join(f.Unaware, ", ")).
			WithHint("start or upgrade keyturn there")
	}
	return f.scanned("revoked, and neither writing nor in use: %s", plan.Abridge(slices.Sorted(maps.Values(f.Revoked))))
}

// weakKeys leaves out a weak key that only reads, and that nothing is stored under.
func (f *Facts) weakKeys() status.Finding {
	if f.File == nil {
		return skipped
	}
	for _, block := range f.File.Blocks() {
		for _, entry := range block.Entries {
			weakness := entry.Weakness()
			if weakness == "" {
				continue
			}
			writes := slices.ContainsFunc(block.Resources, func(pattern string) bool { return f.File.Shape().WriteKey(pattern) == entry.Key })
			stored := f.Scan != nil && slices.ContainsFunc(f.Scan.Usage, func(u scan.Usage) bool { return u.Key == entry.Key.Named() })
			if writes || stored {
				return status.False.Finds("WeakKey", "the secret of %s %s, so it protects nothing", text.Safe(entry.Key.String()), weakness).
					WithHint(`run "keyturn rotate --revoke", and treat what was stored under it as leaked`)
			}
		}
	}
	return skipped
}
