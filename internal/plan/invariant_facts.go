package plan

import (
	"slices"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/status"
)

// This file has the predicates of Invariant. The planner has its own, and neither
// may use the other's: a bug in a shared one would get past both.

// allows reports whether the operator has granted a, or Route supposes its effect.
func (c change) allows(a status.Allowance, effect Waiver) bool {
	return slices.Contains(c.in.Approved, a) || c.in.supposed&effect != 0
}

// publishedFiles returns the published file, and then those that it overwrote.
func (c change) publishedFiles() []*config.File {
	if c.first {
		return c.in.Overwritten
	}
	return slices.Concat([]*config.File{c.in.Published}, c.in.Overwritten)
}

// resourceClasses splits the resources so that every config treats each class alike.
func (c change) resourceClasses() []string {
	shapes := []config.Shape{c.next, c.in.Source.Shape()}
	for _, f := range c.publishedFiles() {
		shapes = append(shapes, f.Shape())
	}
	for _, m := range c.servers {
		shapes = slices.Concat(shapes, m.Running, m.Draining)
	}
	return config.Patterns(shapes...)
}

// classOf returns the one of classes that a resource falls under.
func classOf(resource string, classes []string) string {
	set := map[string]bool{}
	for _, class := range classes {
		set[class] = true
	}
	class, _ := config.Match(set, resource)
	return class
}

// lostKeys returns the readers that next takes away. A file has one endpoint for
// each KMS name, so that of the newest file stands for the earlier ones.
func (c change) lostKeys() (lost []config.Key) {
	files := c.publishedFiles()
	if !c.first && c.allows(status.AllowDropKey, OverwrittenKeys) {
		files = files[:1]
	}
	endpoints := map[config.Key]config.Key{}
	for _, f := range slices.Backward(files) {
		for _, entry := range slices.Backward(f.KMSEntries()) {
			endpoints[entry.Key.Named()] = entry.Key
		}
	}
	for _, f := range files {
		for _, key := range f.Shape().Keys(c.pattern) {
			if key.Provider.IsKMS() {
				key = endpoints[key.Named()]
			}
			if !c.next.Reads(c.pattern, key) {
				lost = append(lost, key)
			}
		}
	}
	return lost
}

// losesName reports whether a lost key has the name that starts a stored value.
func (c change) losesName(named config.Key) bool {
	return slices.ContainsFunc(c.lost, func(lost config.Key) bool { return lost.Named() == named })
}

// losesReaderOf reports whether the step answers for reading what some server
// writes with key. Each machine may have its own endpoint for a KMS.
func (c change) losesReaderOf(key config.Key) bool {
	return c.first || slices.Contains(c.lost, key) || (key.Provider.IsKMS() && c.losesName(key.Named()))
}

// mayWriteWith returns the configs under which a write of m may yet reach etcd. Of
// an API server that nobody watches, only the published file is known.
func (c change) mayWriteWith(m Member) []config.Shape {
	if m.Name == c.in.Self.Name && len(m.Running) == 0 && !c.first {
		return append(slices.Clip(m.Draining), c.in.Published.Shape())
	}
	return slices.Concat(m.Running, m.Draining)
}

// decrypts reports whether reader, running shape, is known to read what writer
// stores under key. Between two KMS endpoints or machines, only a trial shows that.
func (c change) decrypts(reader Member, shape config.Shape, writer Member, resource string, key config.Key) bool {
	if shape.Hash == Unknown.Hash {
		return false
	}
	if !key.Provider.IsKMS() {
		return shape.Reads(resource, key)
	}
	own, found := shape.Find(resource, key)
	return found && ((reader.Name == writer.Name && own == key) || c.in.Trials[Trial{reader.Name, writer.Name, own, key}])
}

// newEndpointIsVouchedFor reports whether something stands in for the trial of a new
// endpoint for this server's own KMS: an approval, or a stored object that the new
// endpoint has decrypted. Nothing outweighs a trial that has failed.
func (c change) newEndpointIsVouchedFor(writer Member, key config.Key) bool {
	moved, found := c.next.Find(c.pattern, key)
	_, tried := c.in.Trials[Trial{c.in.Self.Name, writer.Name, moved, key}]
	if writer.Name != c.in.Self.Name || !key.Provider.IsKMS() || !found || tried {
		return false
	}
	decrypted := func(u Usage) bool { return u.Key == key.Named() && u.Objects > u.Unreadable }
	stored := c.in.Stored
	return c.allows(status.AllowDropKey, EndpointTrial) || (stored != nil && stored.Question.Reader != nil && slices.ContainsFunc(stored.Usage, decrypted))
}

// storedObjects returns what the scan found of the pattern's resources.
func (c change) storedObjects() []Usage {
	if c.in.Stored == nil {
		return nil
	}
	classes := c.resourceClasses()
	return slices.DeleteFunc(slices.Clone(c.in.Stored.Usage), func(u Usage) bool { return classOf(u.Resource, classes) != c.pattern })
}

// isInUse reports whether a key of this name is written with, or stored under.
func (c change) isInUse(key config.Key) bool {
	for _, m := range c.servers {
		for _, shape := range c.mayWriteWith(m) {
			if shape.Hash != Unknown.Hash && shape.WriteKey(c.pattern).Named() == key.Named() {
				return true
			}
		}
	}
	return slices.ContainsFunc(c.storedObjects(), func(u Usage) bool { return u.Key == key.Named() })
}

// readsAsWellAsEveryServer reports whether some server runs a config, and next reads
// u wherever one of those does. An object that is lost then keeps nobody from joining.
func (c change) readsAsWellAsEveryServer(u Usage) bool {
	anyConfig := false
	for _, m := range c.servers {
		for _, running := range m.Running {
			if key, found := running.Find(u.Resource, u.Key); found && !c.decrypts(c.in.Self, c.next, m, u.Resource, key) {
				return false
			}
			anyConfig = anyConfig || running.Hash != Unencrypted.Hash
		}
	}
	return anyConfig && len(c.in.Strangers) == 0
}

// noOtherConfigReads reports whether what next cannot read of u is beyond every
// config that is archived or in use, and so is lost already.
func (c change) noOtherConfigReads(u Usage) bool {
	shapes := c.in.Archived
	for _, m := range c.servers {
		shapes = slices.Concat(shapes, m.Running, m.Draining)
	}
	for _, shape := range shapes {
		if key, found := shape.Find(u.Resource, u.Key); shape.Hash == Unknown.Hash || (found && !c.next.Reads(u.Resource, key)) {
			return false
		}
	}
	return len(c.in.Strangers) == 0 && u.Key != config.Plaintext
}
