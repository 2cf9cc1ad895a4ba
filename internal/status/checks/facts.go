package checks

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/scan"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// Facts is what is known of a config, and of the objects that it is to read.
type Facts struct {
	// File is nil if there is no config to examine.
	File *config.File
	// Scan is nil if there is none. It has decrypted with File, if there is one.
	Scan *scan.Result
	// Doubt, if set, is the finding where no scan shows a fault: there is none, or it
	// may not be about this API server as it is now. It must be set if Scan is nil.
	Doubt *status.Finding
	// Lost are the keys that a KMS has lost, which may be newer than Scan.
	Lost scan.LostKeys
	// KeyIDs has the one that each KMS v2 provider writes with, as far as is known.
	KeyIDs map[string]string
	// Revoked has the names that the revoked keys had, by fingerprint. Unaware are the members that do not know of them all.
	Revoked map[string]string
	Unaware []string
	// Peers are the configs that the other API servers may be running.
	Peers []config.Shape
	// Residue, unless it is the zero Finding, says whether old values may be left in etcd's file.
	Residue status.Finding
	// Found has, by name, the findings that were made elsewhere.
	Found map[string]status.Finding
}

// GiveConfig is the hint for a report that has no config to examine.
const GiveConfig = "pass --config with the file that the API server reads"

var skipped = status.Finding{Verdict: status.Skipped}

// scanned is the finding of a scan that shows no fault.
func (f *Facts) scanned(format string, args ...any) status.Finding {
	if f.Doubt != nil {
		return *f.Doubt
	}
	return status.True.Finds("Scanned", format, args...)
}

// rows returns the scan's rows of known resources, with as many objects as count gives.
func (f *Facts) rows(count func(scan.Usage) int64) (rows []plan.Usage) {
	if f.Scan == nil {
		return nil
	}
	for _, u := range f.Scan.Usage {
		if u.Resource != "" && count(u) > 0 {
			rows = append(rows, plan.Usage{Resource: u.Resource, Key: u.Key, Objects: count(u)})
		}
	}
	return rows
}

// ShouldEncrypt reports whether plaintext of a resource is a fault. It always is for
// Secrets. With no config to say, it is for any resource of which some object is encrypted.
func (f *Facts) ShouldEncrypt(resource string) bool {
	switch {
	case resource == "":
		return false
	case resource == "secrets":
		return true
	case f.File != nil:
		return f.File.Shape().Encrypts(resource)
	}
	return slices.ContainsFunc(f.Scan.Usage, func(u scan.Usage) bool { return u.Resource == resource && u.Key != config.Plaintext })
}

func (f *Facts) inPlaintext() []plan.Usage {
	return f.rows(func(u scan.Usage) int64 {
		if !f.ShouldEncrypt(u.Resource) {
			return 0
		}
		return u.Plaintext()
	})
}

// Exposed reports whether the scan found objects in plaintext that should not be, or under a revoked key.
func (f *Facts) Exposed() bool { return len(f.inPlaintext())+len(f.underRevokedKeys()) > 0 }

// OldValues is the finding while a scrub is owed.
var OldValues = status.False.Finds("OldValuesRemain", "objects have left plaintext or a revoked key, but their old values are still in etcd's file, and so in every new snapshot").
	WithHint(`run "keyturn scrub", and then with --apply`)

func (f *Facts) noPlaintext() status.Finding {
	if exposed := f.inPlaintext(); len(exposed) > 0 {
		return status.False.Finds("PlaintextStored", "stored in plaintext: %s", plan.Losses(exposed)[0].What()).
			WithHint(`once a key is the write key, the daemon encrypts them; if there is no daemon, or it has --auto-rewrite=false, run "keyturn rewrite"`)
	}
	if f.Doubt == nil && f.Residue.Fails() && !f.Exposed() {
		return f.Residue
	}
	return f.scanned("no Secret, and no object of another encrypted resource, is stored in plaintext")
}

// Unreadable says which stored objects the config cannot read, or returns nil.
func (f *Facts) Unreadable() *status.Cause {
	lost := f.Lost
	if len(lost) == 0 && f.Scan != nil {
		lost = f.Scan.Lost
	}
	if len(lost) > 0 {
		return status.Waiting.Because(status.KeyMissing, "%w", lost.Err())
	}
	var objects int64
	for _, row := range f.rows(func(u scan.Usage) int64 { return max(u.Unreadable, u.Corrupt) }) {
		objects += row.Objects
	}
	if objects == 0 && (f.Scan == nil || len(f.Scan.Unreadable) == 0) {
		return nil
	}
	cause := status.Waiting.Because(status.KeyMissing, "the published config cannot read %s", text.Count(objects, "stored object"))
	if len(f.Scan.Rescues) == 0 {
		return cause.WithHint(`"keyturn scan" names them; after a restore of etcd, "keyturn recover --keys-from FILE --apply" gets their keys with the private recovery key`)
	}
	hash := text.ShortHash(f.Scan.Rescues[0].Hash)
	cause.Message += fmt.Sprintf("; archived config %s has their key %s", hash, f.Scan.Rescues[0].Key)
	return cause.WithHint(`run "keyturn recover --apply", which adds the key to the source as a reader`)
}

func (f *Facts) readable() status.Finding {
	switch cause := f.Unreadable(); {
	case cause != nil:
		return status.False.Because(cause)
	case f.Scan == nil:
		return *f.Doubt
	case f.File == nil:
		return status.Unknown.Finds("NotDecrypted", "nothing was decrypted").WithHint(GiveConfig)
	}
	return f.scanned("the config reads every stored object")
}

func (f *Facts) staleObjects() status.Finding {
	if f.File == nil && f.Scan != nil {
		return skipped
	}
	stale := f.rows(func(u scan.Usage) int64 {
		id, known := f.KeyIDs[u.Key.String()]
		if u.Key == f.File.Shape().WriteKey(u.Resource).Named() && (!known || u.KeyID == id) {
			return 0
		}
		return u.Objects
	})
	if len(stale) > 0 {
		return status.False.Finds("StaleObjects", "not under the write key: %s", plan.DescribeLosses(stale)).WithHint(`run "keyturn rewrite"`)
	}
	return f.scanned("every stored object is under its write key")
}

// rulesWith returns the config's patterns whose keys are as wanted.
func (f *Facts) rulesWith(wanted func([]config.Key) bool) []string {
	if f.File == nil {
		return nil
	}
	rules := f.File.Shape().Rules
	return slices.DeleteFunc(slices.Sorted(maps.Keys(rules)), func(pattern string) bool { return !wanted(rules[pattern]) })
}

func (f *Facts) identityReader() status.Finding {
	patterns := f.rulesWith(func(keys []config.Key) bool { return slices.Index(keys, config.Plaintext) > 0 })
	if len(patterns) == 0 {
		return skipped
	}
	return status.False.Finds("IdentityReader", "identity is still a reader for %s, so plaintext put into etcd would be served", plan.Abridge(patterns)).
		WithHint("once nothing is stored in plaintext, take it out of the source")
}

func (f *Facts) aesgcm() status.Finding {
	patterns := f.rulesWith(func(keys []config.Key) bool {
		return slices.ContainsFunc(keys, func(key config.Key) bool { return key.Provider == config.AESGCM })
	})
	if len(patterns) == 0 {
		return skipped
	}
	return status.False.Finds("AESGCM", "aesgcm is used for %s; its nonces are random, so a key must be rotated every 200,000 writes", plan.Abridge(patterns)).
		WithHint("CIS names aescbc, secretbox and kms")
}

func (f *Facts) unmatchedResources() status.Finding {
	if f.Scan == nil || f.File == nil {
		return skipped
	}
	var quoted []string
	for _, pattern := range f.Scan.Unmatched(f.File.Shape()) {
		quoted = append(quoted, strconv.Quote(pattern))
	}
	if len(quoted) == 0 {
		return skipped
	}
	return status.False.Finds("UnmatchedResources", "the published file lists %s, which matches no resource", strings.Join(quoted, ", ")).
		WithHint("if it is misspelt, what you meant is not encrypted: mend it in the source, or take it out until the resource exists")
}

func (f *Facts) unknownPaths() status.Finding {
	if f.Scan == nil || f.Scan.Totals().Unverified == 0 {
		return skipped
	}
	return status.Unknown.Finds("UnknownPaths", "not decrypted, being of no known resource: %s", text.Count(f.Scan.Totals().Unverified, "encrypted value")).
		WithHint(`"keyturn scan" names them`)
}
