package rewrite

import (
	"maps"
	"slices"
)

// maxNamed bounds each list of objects in a Result.
const maxNamed = 100

// Result says what a rewrite did.
type Result struct {
	// Complete is true only if a scan, begun after the last write, found
	// nothing stale. Revision is the etcd revision of the last scan.
	Complete bool  `json:"complete"`
	Revision int64 `json:"revision"`
	// Settled is Complete but for the leftovers: no rewrite could do more.
	Settled bool `json:"settled"`
	DryRun  bool `json:"dryRun"`
	Counts
	// Resources are those that had something stale, in order of name.
	Resources []Resource `json:"resources"`
	// Failures are the first 100 objects that were tried and remain stale,
	// apart from the leftovers.
	Failures []Failure `json:"failures"`
	// Changes are the first 100 objects that were changed by their rewrite.
	Changes []Failure `json:"changes"`
	// Leftovers are the first 100 stale values that no rewrite can move.
	Leftovers []Leftover `json:"leftovers"`
	// Stored has the scanned resources that have any object, stale or not.
	Stored map[string]bool `json:"-"`
	// FromPlaintext means that some of the stale objects were in plaintext.
	FromPlaintext bool `json:"-"`
}

// Counts are numbers of objects. Stale is the sum of the next three.
type Counts struct {
	Stale     int64 `json:"stale"`
	Rewritten int64 `json:"rewritten"`
	// Skipped objects were deleted, or written by someone else, meanwhile.
	Skipped   int64 `json:"skipped"`
	Remaining int64 `json:"remaining"`
	// Leftover is the part of Remaining that no rewrite can move.
	Leftover int64 `json:"leftover"`
	// Held is the part of Remaining that a rewrite might have changed.
	Held int64 `json:"held"`
	// Changed is the part of Rewritten whose content changed, and Labelled the
	// part that only had labels or annotations added.
	Changed  int64 `json:"changed"`
	Labelled int64 `json:"labelled"`
}

// Resource is one resource's share of a Result.
type Resource struct {
	Resource string `json:"resource"`
	// Key is the write key, as in "aescbc/key2"; KeyID is set for KMS v2.
	Key   string `json:"key"`
	KeyID string `json:"keyID,omitempty"`
	Counts
}

// Failure names an object that is still stale, or that was changed.
type Failure struct {
	Resource  string `json:"resource"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
	// Reason never holds any of the object's content.
	Reason string `json:"reason"`
}

// result sums up. Unless final, objects have been written since the last scan,
// and the server's word is taken for those.
func (r *run) result(last *inventory, final bool) *Result {
	res := &Result{
		Revision: last.revision, DryRun: r.DryRun, FromPlaintext: r.fromPlaintext,
		Resources: []Resource{}, Failures: []Failure{}, Changes: append([]Failure{}, r.changes...), Leftovers: []Leftover{}, Stored: r.stored,
	}
	for _, resource := range slices.Sorted(maps.Keys(last.batches)) {
		for _, o := range last.batches[resource].objects {
			if a := r.attempts[o.path]; o.stale && (final || !a.written) {
				a.remains = true
				res.name(resource, o, a)
			}
		}
	}
	counts := map[string]*Counts{}
	for _, a := range r.attempts {
		if counts[a.resource] == nil {
			counts[a.resource] = &Counts{}
		}
		counts[a.resource].add(a)
		res.add(a)
	}
	for _, resource := range slices.Sorted(maps.Keys(counts)) {
		want := last.target(resource)
		res.Resources = append(res.Resources, Resource{resource, want.key.String(), want.keyID, *counts[resource]})
	}
	res.Complete = final && res.Remaining == 0
	res.Settled = final && res.Remaining == res.Leftover
	return res
}

// name lists an object that is still stale, while there is room.
func (res *Result) name(resource string, o object, a *attempt) {
	switch {
	case a.isLeftover():
		if len(res.Leftovers) < maxNamed {
			res.Leftovers = append(res.Leftovers, newLeftover(resource, o, a.failure))
		}
	case a.tried && len(res.Failures) < maxNamed:
		reason := "the API server accepted it, but etcd still holds it under another key"
		if a.failure != nil {
			reason = a.failure.reason
		}
		namespace, name := o.names()
		res.Failures = append(res.Failures, Failure{resource, namespace, name, reason})
	}
}

func (a *attempt) isLeftover() bool { return a.failure != nil && a.failure.remedy != "" }

func (c *Counts) add(a *attempt) {
	c.Stale++
	switch {
	case a.remains:
		c.Remaining++
		if a.isLeftover() {
			c.Leftover++
		}
		if a.failure != nil && a.failure.held {
			c.Held++
		}
	case a.written:
		c.Rewritten++
		switch a.effect {
		case changed:
			c.Changed++
		case labelled:
			c.Labelled++
		}
	default:
		c.Skipped++
	}
}
