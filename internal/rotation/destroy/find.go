package destroy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

const shortFingerprint = 8

// find returns the one secret that name stands for, as "aescbc/key1", "key1" or the
// start of a fingerprint. If that is gone from every config, the entry has only its Key.
func find(name string, files *files, lives []statedir.Life) (entry config.Entry, gone bool, err error) {
	named := func(key config.Key) bool {
		return key.String() == name || key.Name == name || (len(name) >= shortFingerprint && strings.HasPrefix(key.Fingerprint, name))
	}
	switch found := secretsIn(files.own, named); {
	case len(found) > 1:
		var choices []string
		for _, s := range found {
			choices = append(choices, fmt.Sprintf("%s (%s, in %s)", s.Key.Fingerprint[:shortFingerprint], s.Key, s.path))
		}
		return entry, false, fault.Errorf("%q names %d different keys", name, len(found)).WithHint("give a fingerprint instead: %s", strings.Join(choices, ", "))
	case len(found) == 1 && found[0].Key.Provider.IsKMS():
		return entry, false, fault.Errorf("the key of %s is in the KMS, and in no file here", found[0].Key).WithHint("destroy it there")
	case len(found) == 1:
		return found[0].Entry, false, nil
	}

	// A name in the operator's files may be that of some other secret, so they are
	// searched only for one that has been destroyed here.
	for _, life := range lives {
		if !named(life.Key) || life.Destroyed.IsZero() {
			continue
		}
		same := func(key config.Key) bool { return key.Fingerprint == life.Key.Fingerprint }
		if left := secretsIn(slices.Concat(files.own, files.others), same); len(left) > 0 {
			return left[0].Entry, false, nil
		}
		entry, gone = config.Entry{Key: life.Key}, true
	}
	if !gone {
		err = fault.Errorf("no archived config has a key %q", name).WithHint(`"keyturn history" lists them`)
	}
	return entry, gone, err
}

// sighting is a key, and the first file that has it.
type sighting struct {
	config.Entry
	path string
}

// secretsIn returns the wanted keys, one for each fingerprint.
func secretsIn(files []file, wanted func(config.Key) bool) (found []sighting) {
	for _, f := range files {
		if f.config == nil {
			continue
		}
		for _, block := range f.config.Blocks() {
			for _, e := range block.Entries {
				same := func(s sighting) bool { return s.Key.Fingerprint == e.Key.Fingerprint }
				if e.Key != config.Plaintext && wanted(e.Key) && !slices.ContainsFunc(found, same) {
					found = append(found, sighting{e, f.path})
				}
			}
		}
	}
	return found
}
