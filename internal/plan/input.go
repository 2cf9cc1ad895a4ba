// Package plan decides which config an API server may be given next. It does
// no I/O and reads no clock.
//
// For each resource and each server i, let S(i) be every config that it may be
// running, R(i) the keys that all of those read, and W(i) the keys that any of
// them writes or may still have a write in flight under. At every instant:
//
//   - every key in another server's W is in R(i);
//   - every key on a stored object is in R(i), unless only i has begun to write it;
//   - the published file reads every stored key and all of W(i).
//
// Admit is the one place that decides whether a file keeps this true. Next
// only proposes files to it.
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
	// Displaced are published files that someone else overwrote. Their keys
	// count as if Published still had them.
	Displaced []*config.File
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
	// Frozen, if set, is why the view of the peers cannot be trusted. Only
	// steps that add readers go through.
	Frozen *status.Cause
	// Hold, if set, is why no step at all can be taken yet.
	Hold *status.Cause
	// Stored answers an earlier Decision's Question. The scan must have begun
	// with every member's Server as it is in this Input.
	Stored *Stored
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
	// Classes are all the patterns in play, and Wanted those to read.
	Classes, Wanted []string
	// Reader, if set, must also try to decrypt the objects.
	Reader *config.File
}

// Wants reports whether the objects of a resource have to be read.
func (q Question) Wants(resource string) bool {
	return slices.Contains(q.Wanted, classOf(q.Classes, resource))
}

// Covers reports whether an answer to q also answers other.
func (q Question) Covers(other Question) bool {
	if other.Reader != nil && (q.Reader == nil || q.Reader.Hash() != other.Reader.Hash()) {
		return false
	}
	return slices.Equal(q.Classes, other.Classes) &&
		!slices.ContainsFunc(other.Wanted, func(class string) bool { return !slices.Contains(q.Wanted, class) })
}

func classOf(classes []string, resource string) string {
	set := make(map[string]struct{}, len(classes))
	for _, class := range classes {
		set[class] = struct{}{}
	}
	class, _ := config.Match(set, resource)
	return class
}

// Stored is the answer to a Question.
type Stored struct {
	Question Question
	// Failure, if set, is why there is no answer.
	Failure error
	Usage   []Usage
	// Unmapped are etcd paths that belong to no known resource.
	Unmapped []string
}

// Usage counts the objects of one resource under one key, which has no fingerprint.
type Usage struct {
	Resource            string
	Key                 config.Key
	Objects, Unreadable int64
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

func (in Input) approved(a status.Allowance) bool { return slices.Contains(in.Approved, a) }

// members returns the peers and, first, this member.
func (in Input) members() []Member { return append([]Member{in.Self}, in.Peers...) }

// held returns the files whose keys may be in use here.
func (in Input) held() []*config.File {
	if in.Published == nil {
		return in.Displaced
	}
	return append([]*config.File{in.Published}, in.Displaced...)
}

// classes splits the resources as finely as any config in play does.
func (in Input) classes() []string {
	shapes := []config.Shape{in.Source.Shape()}
	for _, f := range in.held() {
		shapes = append(shapes, f.Shape())
	}
	for _, m := range in.members() {
		shapes = slices.Concat(shapes, m.Running, m.Draining)
	}
	return config.Patterns(shapes...)
}
