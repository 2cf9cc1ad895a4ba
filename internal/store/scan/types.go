// Package scan finds out which keys the objects in etcd are stored under, and
// whether a config can read them. Keys are retired on the strength of its counts,
// so in doubt it counts an object, and it gives no result from an incomplete read.
package scan

import (
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
)

// Depth is how much a scan proves about each value.
type Depth int

const (
	// Decrypt decrypts every value and checks that the plaintext decodes.
	Decrypt Depth = iota
	// Prefixes only reads which key each value names. It calls no KMS, and
	// finds nothing unreadable.
	Prefixes
	// Seeds is Decrypt, except that once a KMS v2 value has been read, the
	// others with the same wrapped seed count as readable too.
	Seeds
)

// DefaultTimeout is how long etcd gets to answer one request.
const DefaultTimeout = 15 * time.Second

// maxListed bounds the lists of objects and paths in a Result.
const maxListed = 100

// Options says what to scan and how.
type Options struct {
	// Config is what must read the objects. It may be nil at Depth Prefixes.
	Config *config.File
	Depth  Depth
	// onlyKMSv2 leaves all other values undecrypted, as if Config lacked their keys.
	onlyKMSv2 bool
	// Resources selects what to read; nil selects everything. Paths that
	// belong to no known resource are always read.
	Resources func(resource string) bool
	// Known holds more key names to recognise in stored values.
	Known []config.Shape
	// Visit, if set, is called for each object, from one goroutine and in
	// etcd's order. An error ends the scan. When etcd compacts the scan's
	// revision, the scan starts over and objects are visited again.
	Visit func(Object) error
	// Begin, if set, is called before the first Visit, and again whenever the scan starts over.
	Begin func()
	// Progress, if set, is told how many of etcd's keys have been passed. It
	// is called from the same goroutine as Visit.
	Progress func(done, total int64)
	// Timeout bounds each request to etcd; 0 means DefaultTimeout.
	Timeout time.Duration
	// Spares are other configs, whose keys are tried on each object that
	// Config cannot read. A key is credited to the first that has it.
	Spares []*config.File
	// AnyName tries every static secret of Config, Spares and Secrets on what is
	// still unread, whatever name, provider and resource its config gives it.
	AnyName bool
	// Secrets are configs that only AnyName uses.
	Secrets []*config.File
	// ListCRDs asks for Result.CRDs, whatever Resources selects.
	ListCRDs bool
	// Residue has Summarize search a snapshot for its Residue. It needs Config.
	Residue bool

	// note, if set, is given each finding, just before Visit. A scan that has one needs no Config.
	note func(*finding)
	// spareKeys selects the keys of Spares to try; nil selects all.
	spareKeys func(config.Key) bool
}

func (o Options) selects(resource string) bool { return o.Resources == nil || o.Resources(resource) }

// Object is one stored value, without its content.
type Object struct {
	// Path is the whole etcd key.
	Path string
	// Resource is empty if the path belongs to no known resource.
	Resource, Namespace, Name string
	// Key has no fingerprint: a stored value shows only a name.
	Key config.Key
	// KeyID is the KMS's own key, for KMS v2.
	KeyID string
	// Size is that of the stored value, in bytes.
	Size int
	// Updated is the revision at which the value replaced another in live etcd, or 0 if it is the object's first.
	Updated int64
	// Err is why the config cannot read the object.
	Err error
	// Corrupt is set for a value that names no key and is no object either, such
	// as ciphertext that has lost its prefix. Its Key is identity, which is what
	// the API server tries, but it is not plaintext, and no rewrite can mend it.
	Corrupt bool
}

// Result is what etcd held at one revision.
type Result struct {
	// Revision is that of the main etcd. Each override has its own.
	Revision int64 `json:"revision"`
	// Usage is sorted by resource, key and key ID.
	Usage []Usage `json:"usage"`
	// Unreadable holds the first 100 objects that the config cannot read.
	Unreadable []Object `json:"unreadable,omitempty"`
	// Unmapped holds the first 100 paths that belong to no known resource.
	// Usage counts them all, in rows with an empty Resource.
	Unmapped []string `json:"unmapped,omitempty"`
	// Empty means that the main etcd has nothing at all under the prefix.
	Empty bool `json:"empty,omitempty"`
	// Rescues says which keys of Options.Spares read the unreadable objects.
	Rescues []Rescue `json:"rescues,omitempty"`
	// Wrapped has, at any Depth, one wrapped key for each KMS provider and key
	// ID that an object of a known resource names, sorted by those.
	Wrapped []Wrapped `json:"-"`
	// Lost are the keys of unreadable objects that their KMS no longer has.
	Lost LostKeys `json:"-"`
	// CRDs are the resources that the cluster's CustomResourceDefinitions define,
	// as in "widgets.example.com". It is nil without Options.ListCRDs.
	CRDs []string `json:"-"`
}

// Rescue is a spare key that reads objects which the config cannot.
type Rescue struct {
	// Key is written as in "aescbc/key1".
	Key string `json:"key"`
	// Hash is that of the spare config that has the key.
	Hash    string `json:"hash"`
	Objects int64  `json:"objects"`
	// KnownAs is set if that config does not list the secret as Key for these objects, but as this.
	KnownAs string `json:"knownAs,omitempty"`
	// Outage is set if the key might read more, but its KMS is out.
	Outage string `json:"outage,omitempty"`
}

// Usage counts the objects of one resource under one key.
type Usage struct {
	// Resource is empty for paths that belong to no known resource. Nobody can
	// say which rule governs those, so they are counted but not decrypted.
	Resource string
	// Key has no fingerprint.
	Key config.Key
	// KeyID is the KMS's own key, for KMS v2.
	KeyID string
	// Objects includes Unreadable. Where the names of two known keys both fit
	// a value, as "a" and "a:b" can, it is counted under each, unless
	// decrypting it has settled the matter.
	Objects, Unreadable, Bytes int64
	// Corrupt counts those of Objects that are Object.Corrupt, at any Depth.
	Corrupt int64
}

// Plaintext returns how many of the row's objects are stored unencrypted.
func (u Usage) Plaintext() int64 {
	if u.Key != config.Plaintext {
		return 0
	}
	return u.Objects - u.Corrupt
}
