package statedir

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
)

// Shapes tells which keys have ever read each resource here, in configs that were
// destroyed too. Those keys' names are the ones that count as used. The shapes are
// merged, so that years of rotations make a few: they have no hash, and their
// first keys are not write keys.
func (a *Archive) Shapes() []config.Shape {
	u := &a.used
	u.mu.Lock()
	defer u.mu.Unlock()
	if changed := a.changed(); !changed.Equal(u.asOf) {
		u.unions, u.asOf = nil, changed
		if !a.eachShape(u.add) {
			u.asOf = time.Time{}
		}
	}
	var shapes []config.Shape
	for _, union := range u.unions {
		shapes = append(shapes, config.Shape{Rules: union.rules})
	}
	return shapes
}

// eachShape yields the shape of every file and tombstone. It reports false if one could
// not be read, and so the result must not be cached.
func (a *Archive) eachShape(yield func(config.Shape)) (whole bool) {
	hashes, err := a.current() // Put reports what is wrong with the directory
	whole = err == nil
	for _, hash := range hashes {
		f, err := a.load(hash)
		if err == nil {
			yield(f.Shape())
		} else if _, noConfig := errors.AsType[*config.Error](err); !noConfig {
			whole = false // it may be mended in place, which the directory's time does not show
		}
	}
	tombstones, err := a.Tombstones() // Entries reports a bad one
	for _, t := range tombstones {
		if len(t.Shape.Rules) > 0 {
			yield(t.Shape)
		}
	}
	return whole && err == nil
}

// changed returns when a file last came into the archive or left it. Two changes
// within one tick of the clock look like one. That is harmless: the only other
// process that writes here destroys a key, which brings in no new name.
func (a *Archive) changed() time.Time {
	info, err := os.Stat(filepath.Join(a.dir, archiveDir))
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}

// write adds a file, and updates the cache so that Shapes need not list the directory again.
func (a *Archive) write(hash string, data []byte) error {
	u := &a.used
	u.mu.Lock()
	defer u.mu.Unlock()
	upToDate := a.changed().Equal(u.asOf)
	if err := WriteFile(a.Path(hash), data); err != nil || !upToDate {
		return err
	}
	u.asOf = a.changed()
	if f, err := config.Parse(data); err == nil {
		u.add(f.Shape())
	}
	return nil
}

// usedKeys is what Shapes last found.
type usedKeys struct {
	mu     sync.Mutex
	unions []*union
	// asOf is the directory's time of change, or zero if it has to be listed again.
	asOf time.Time
}

func (u *usedKeys) add(shape config.Shape) {
	i := slices.IndexFunc(u.unions, func(into *union) bool { return into.accepts(shape) })
	if i < 0 {
		i = len(u.unions)
		u.unions = append(u.unions, &union{secrets: map[readerName]string{}})
	}
	u.unions[i].add(shape)
}

// union has the readers of several shapes. Those have the same patterns, so a
// resource falls under the same one in each, and agree on what each name stands for.
type union struct {
	rules map[string][]config.Key
	// secrets has the fingerprint of the first reader of each name, which is the one that Find returns.
	secrets map[readerName]string
}

type readerName struct {
	pattern string
	key     config.Key
}

func (u *union) accepts(shape config.Shape) bool {
	for pattern, keys := range shape.Rules {
		if u.rules[pattern] == nil {
			return false
		}
		for _, key := range keys {
			if secret, named := u.secrets[readerName{pattern, key.Named()}]; named && secret != key.Fingerprint {
				return false
			}
		}
	}
	return len(shape.Rules) == len(u.rules)
}

// add leaves the rules that Shapes has handed out as they are.
func (u *union) add(shape config.Shape) {
	rules := map[string][]config.Key{}
	for pattern, keys := range shape.Rules {
		rules[pattern] = u.rules[pattern]
		for _, key := range keys {
			name := readerName{pattern, key.Named()}
			secret, named := u.secrets[name]
			if !named {
				u.secrets[name] = key.Fingerprint
			}
			if !named || secret != key.Fingerprint {
				rules[pattern] = append(rules[pattern], key)
			}
		}
	}
	u.rules = rules
}
