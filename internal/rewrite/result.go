package rewrite

import (
	"maps"
	"slices"
)

// maxNamed bounds Result.Failures.
const maxNamed = 100

// Result says what a rewrite did.
type Result struct {
	// Complete is true only if a scan, begun after the last write, found
	// nothing stale. Revision is the etcd revision of the last scan.
	Complete bool  `json:"complete"`
	Revision int64 `json:"revision"`
	DryRun   bool  `json:"dryRun"`
	Counts
	// Resources are those that had something stale, in order of name.
	Resources []Resource `json:"resources"`
	// Failures are the first 100 objects that were tried and remain stale.
	Failures []Failure `json:"failures"`
	// Stored has the scanned resources that have any object, stale or not.
	Stored map[string]bool `json:"-"`
}

// Counts are numbers of objects. Stale is the sum of the others.
type Counts struct {
	Stale     int64 `json:"stale"`
	Rewritten int64 `json:"rewritten"`
	// Skipped objects were deleted, or written by someone else, meanwhile.
	Skipped   int64 `json:"skipped"`
	Remaining int64 `json:"remaining"`
}

// Resource is one resource's share of a Result.
type Resource struct {
	Resource string `json:"resource"`
	// Key is the write key, as in "aescbc/key2"; KeyID is set for KMS v2.
	Key   string `json:"key"`
	KeyID string `json:"keyID,omitempty"`
	Counts
}

// Failure names an object that is still stale. If its etcd path belongs to no
// known resource, Resource is empty and Name is the path.
type Failure struct {
	Resource  string `json:"resource"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
	// Reason never holds any of the object's content.
	Reason string `json:"reason"`
}

// result sums up. Unless final, objects have been written since the last scan,
// and the server's word is taken for those.
func (r *run) result(last *survey, final bool) *Result {
	res := &Result{
		Complete: final && last.stale == 0, Revision: last.revision, DryRun: r.DryRun,
		Resources: []Resource{}, Failures: []Failure{}, Stored: r.stored,
	}
	remains := make(map[string]bool, last.stale)
	for _, resource := range slices.Sorted(maps.Keys(last.batches)) {
		for _, o := range last.batches[resource].objects {
			a := r.attempts[o.path]
			if !o.stale || !final && a.written {
				continue
			}
			remains[o.path] = true
			if a.tried && len(res.Failures) < maxNamed {
				reason := "the API server accepted it, but etcd still holds it under another key"
				if a.failure != nil {
					reason = a.failure.reason
				}
				res.Failures = append(res.Failures, Failure{resource, o.namespace, o.name, reason})
			}
		}
	}
	counts := map[string]*Counts{}
	for path, a := range r.attempts {
		if counts[a.resource] == nil {
			counts[a.resource] = &Counts{}
		}
		counts[a.resource].add(remains[path], a.written)
		res.add(remains[path], a.written)
	}
	for _, resource := range slices.Sorted(maps.Keys(counts)) {
		want := last.target(resource)
		res.Resources = append(res.Resources, Resource{resource, want.key.String(), want.keyID, *counts[resource]})
	}
	return res
}

func (c *Counts) add(remains, written bool) {
	c.Stale++
	switch {
	case remains:
		c.Remaining++
	case written:
		c.Rewritten++
	default:
		c.Skipped++
	}
}
