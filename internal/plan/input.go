package plan

import (
	"slices"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/status"
)

// Input is all that a decision rests on.
type Input struct {
	Source *config.File
	// Published is nil before the first publish.
	Published *config.File
	// Overwritten are published files that someone else overwrote. Their keys
	// count as if Published still had them.
	Overwritten []*config.File
	// Archived are the configs that have ever been published here.
	Archived []config.Shape
	Approved []status.Allowance

	Self  Member
	Peers []Member
	// Strangers are the API servers that belong to no member.
	Strangers []string
	Trials    map[Trial]bool

	// Offline means that there is no etcd to ask, and one API server is assumed.
	Offline bool
	// MembersUnknown, if set, is why Peers and Strangers may be wrong. Only steps that
	// add readers go through.
	MembersUnknown *status.Cause
	// FailedPremise, if set, is a premise that is false, or not yet seen to hold.
	// It stops a promotion, a retirement and a rewrite, but no first publish.
	FailedPremise *status.Cause
	// Paused, if set, is why no step at all can be taken yet.
	Paused *status.Cause
	// Stored answers an earlier Decision's Question. The scan must have begun
	// with every member's Server as it is in this Input.
	Stored *Stored

	supposed Waiver
}

// Member is an API server and the daemon beside it.
type Member struct {
	Name string
	Server
	// SourceHash and Trouble only choose the words of a Cause.
	SourceHash, Trouble string
}

// Trial is one member's KMS provider decrypting what another's encrypted. Equal
// names prove nothing about a KMS, so nothing else shows that one reads the other.
type Trial struct {
	Reader, Writer       string
	ReaderKey, WriterKey config.Key
}

// Question asks which keys some stored objects are under.
type Question struct {
	// Patterns are all the patterns in play, and Wanted those to read.
	Patterns, Wanted []string
	// Reader, if set, must also try to decrypt the objects.
	Reader *config.File
	// Held are to be tried on the objects that Reader cannot read.
	Held []*config.File
}

// Wants reports whether the objects of a resource have to be read. It is for
// the scan, and sorts resources as Invariant does when it reads the answer.
func (q Question) Wants(resource string) bool {
	return slices.Contains(q.Wanted, classOf(resource, q.Patterns))
}

// Covers reports whether an answer to q also answers other.
func (q Question) Covers(other Question) bool {
	if other.Reader != nil && (q.Reader == nil || q.Reader.Hash() != other.Reader.Hash()) {
		return false
	}
	return len(q.Held) >= len(other.Held) && slices.Equal(q.Patterns, other.Patterns) &&
		!slices.ContainsFunc(other.Wanted, func(pattern string) bool { return !slices.Contains(q.Wanted, pattern) })
}

// patternOf is config.Match for a list of patterns.
func patternOf(patterns []string, name string) string {
	for _, pattern := range []string{name, groupWildcard(name)} {
		if slices.Contains(patterns, pattern) {
			return pattern
		}
	}
	return config.Everything
}

// Stored is the answer to a Question.
type Stored struct {
	Question Question
	// Failure, if set, is why there is no answer.
	Failure error
	Usage   []Usage
	// Unmapped has a value for each key that is named at a path of no known resource.
	Unmapped []Unmapped
	// Revision is etcd's, for the history.
	Revision int64
}

// Usage counts the objects of one resource under one key, which has no fingerprint.
type Usage struct {
	Resource string
	Key      config.Key
	// Of the Objects, the Question's Reader cannot read Unreadable, and of
	// those, none of its Held can read Lost.
	Objects, Unreadable, Lost int64
}

// Decision has at most one field set. With none, the source is published.
type Decision struct {
	Step *Step
	Wait *status.Cause
	// Ask is to be answered in Input.Stored, and the decision made again.
	Ask *Question
}

func wait(cause *status.Cause) Decision { return Decision{Wait: cause} }

// Blocked reports whether the decision is to wait or to ask.
func (d Decision) Blocked() bool { return d.Wait != nil || d.Ask != nil }

// members returns the peers and, first, this member.
func (in Input) members() []Member { return append([]Member{in.Self}, in.Peers...) }

// files returns the published file and those that it overwrote.
func (in Input) files() []*config.File {
	if in.Published == nil {
		return in.Overwritten
	}
	return append([]*config.File{in.Published}, in.Overwritten...)
}

func shapesOf(files []*config.File) (shapes []config.Shape) {
	for _, f := range files {
		shapes = append(shapes, f.Shape())
	}
	return shapes
}

// CurrentConfigs returns those whose write keys are in use here. Before the first
// publish, they are the ones that the API servers have been given last.
func (in Input) CurrentConfigs() []config.Shape {
	shapes := shapesOf(in.files())
	if in.Published != nil {
		return shapes
	}
	for _, m := range in.members() {
		if shape, ok := m.Published(); ok {
			shapes = append(shapes, shape)
		}
	}
	return shapes
}

// AllWriteAlike reports whether every API server is known to run a config with the
// published file's write keys.
func (in Input) AllWriteAlike() bool {
	differs := func(shape config.Shape) bool { return !sameWriters(shape, in.Published.Shape()) }
	return in.MembersUnknown == nil && len(in.Strangers) == 0 &&
		!slices.ContainsFunc(in.members(), func(m Member) bool { return slices.ContainsFunc(m.Running, differs) })
}

// NewKeys returns the keys of next that neither the published file has, nor one that it overwrote.
func (in Input) NewKeys(next *config.File) []config.Key {
	return slices.DeleteFunc(next.Shape().AllKeys(), func(key config.Key) bool {
		return slices.ContainsFunc(in.files(), func(f *config.File) bool {
			_, found := f.Entry(key)
			return found
		})
	})
}

// patterns splits the resources as finely as any config in play does.
func (in Input) patterns() []string {
	shapes := append([]config.Shape{in.Source.Shape()}, shapesOf(in.files())...)
	for _, m := range in.members() {
		shapes = slices.Concat(shapes, m.Running, m.Draining)
	}
	return config.Patterns(shapes...)
}
