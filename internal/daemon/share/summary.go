package share

import (
	"maps"
	"slices"
	"time"
)

// Summary is what "keyturn share" shows. The JSON names are a promise to users.
type Summary struct {
	Standing   Standing `json:"standing"`
	Message    string   `json:"message"`
	SourceHash string   `json:"sourceHash"`
	SourcePath string   `json:"sourcePath"`
	// ClusterPath is this machine's copy of the newest generation, if it has one.
	ClusterPath string `json:"clusterPath,omitempty"`
	// Taking is a choice that has yet to be carried out.
	Taking      Side          `json:"taking,omitempty"`
	Generations []Generation  `json:"generations"`
	Members     []MemberState `json:"members"`
	Ignored     []Ignored     `json:"ignored,omitempty"`
	Warnings    []string      `json:"warnings,omitempty"`
}

// MemberState is from a member's announcement. Only Name is set if there is none.
type MemberState struct {
	Name       string    `json:"name"`
	Standing   Standing  `json:"standing,omitempty"`
	Generation int64     `json:"generation,omitempty"`
	SourceHash string    `json:"sourceHash,omitempty"`
	LastSeen   time.Time `json:"lastSeen,omitzero"`
}

// Summarize describes v, whose member has its files in d.
func (d Dir) Summarize(v *View) Summary {
	s := Summary{
		Standing: v.Standing(v.Source), Message: v.describe(v.Source), SourceHash: v.Source, SourcePath: d.source,
		Taking: v.chosen(v.Source), Generations: append([]Generation{}, v.Chain...), Members: []MemberState{}, Ignored: v.Ignored,
	}
	if _, kept := d.Kept(v.Chain.Newest().Hash); kept {
		s.ClusterPath = d.kept.Path(v.Chain.Newest().Hash)
	}
	for _, name := range slices.Sorted(maps.Keys(v.Members)) {
		a := v.Members[name]
		s.Members = append(s.Members, MemberState{name, a.Standing, a.Generation, a.Source, a.Time})
	}
	for _, err := range v.Faults() {
		s.Warnings = append(s.Warnings, err.Error())
	}
	return s
}
