package reloader

import (
	"fmt"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/kms"
)

// checkLosses refuses a change that is sure to lose or expose data, whatever is
// stored. It cannot tell whether a key that only reads is still needed.
func (c Config) checkLosses(current, candidate *kms.Config) error {
	if c.GateKnowsWhatIsStored || current == nil {
		return nil
	}
	live, next := (*config.File)(current).Shape(), (*config.File)(candidate).Shape()
	for _, resource := range config.Patterns(live, next) {
		for _, key := range live.Keys(resource) {
			// A stored object names its key, so it would be decrypted with the wrong one.
			if namesake, ok := next.Find(resource, key); ok && namesake != key && !key.Provider.IsKMS() {
				return &kms.ConfigError{
					Cause: fmt.Sprintf("key %q for %q has a different secret than the live key of that name, so what is stored under it would become unreadable", key, resource),
					Hint:  "give the new secret a new name, and keep the old key after it",
				}
			}
		}
		writer := live.WriteKey(resource)
		if writer != config.Plaintext && next.WriteKey(resource) == config.Plaintext {
			return &kms.ConfigError{
				Cause: fmt.Sprintf("%q is encrypted with %q, and would be written in plaintext", resource, writer),
				Hint:  "list the resource, with a key before identity; to stop encrypting it, restart the server on this file",
			}
		}
		if _, kept := next.Find(resource, writer); !kept {
			return &kms.ConfigError{
				Cause: fmt.Sprintf("%q writes %q now and is missing, so what is stored under it would become unreadable", writer, resource),
				Hint:  "keep it after the new key, rewrite every object, and only then remove it",
			}
		}
	}
	return nil
}
