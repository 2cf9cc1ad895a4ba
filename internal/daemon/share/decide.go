package share

// State is what a member remembers on its disk.
type State struct {
	// Chain is the latest that it has seen.
	Chain Chain `json:"chain,omitempty"`
	// Base is the generation that its source was when it was last Current.
	Base   Generation `json:"base,omitzero"`
	Choice Choice     `json:"choice,omitzero"`

	// Base is saved only after the source has become a generation. These are saved
	// before, so that a crash in between cannot make a revert look like lagging behind.
	// Proposed is the hash of an edit that is being shared, and Replacing the stamp
	// of a source that is being replaced.
	Proposed  string `json:"proposed,omitempty"`
	Replacing string `json:"replacing,omitempty"`
	// PutBack is the hash of an earlier generation that was written after Replacing was.
	PutBack string `json:"putBack,omitempty"`
}

func (s State) wellFormed() bool { return len(s.Chain) == 0 || s.Chain.wellFormed() }

// Side is one of the two sources in a conflict.
type Side string

// The sides, spelt as for --take.
const (
	Local   Side = "local"
	Cluster Side = "cluster"
)

// Choice is an operator's, between two particular files. It ends when either changes.
type Choice struct {
	Take    Side   `json:"take"`
	Local   string `json:"local"`
	Cluster string `json:"cluster"`
}

// Standing is how a member's source relates to the chain.
type Standing string

// The standings. The last four are conflicts.
const (
	Current    Standing = "Current"    // it is the newest generation
	Behind     Standing = "Behind"     // it is an earlier one, and has not been put back
	Edited     Standing = "Edited"     // it is a change of the newest, or there is none yet
	Missing    Standing = "Missing"    // there is no file, or it cannot be read
	Unrelated  Standing = "Unrelated"  // it differed when sharing started here
	Concurrent Standing = "Concurrent" // it is a change of an earlier generation
	PutBack    Standing = "PutBack"    // it has gone back to an earlier generation
	Forked     Standing = "Forked"     // it was a generation, of a chain that has lost
)

// IsConflict reports whether only an operator can say which source is right.
func (s Standing) IsConflict() bool {
	return s == Unrelated || s == Concurrent || s == PutBack || s == Forked
}

// Standing places the source with this hash, which is empty if there is none.
func (s State) Standing(hash string) Standing {
	newest, number := s.Chain.Newest(), s.Chain.Number(hash)
	switch {
	case hash == "":
		return Missing
	case len(s.Chain) == 0:
		return Edited
	case hash == newest.Hash:
		return Current
	case number > 0 && number >= s.Base.Number && hash != s.PutBack:
		return Behind
	case hash == s.Base.Hash && hash != s.PutBack:
		return Forked
	case number > 0:
		return PutBack
	case s.Base.Hash == newest.Hash:
		return Edited
	case s.Base.Number == 0:
		return Unrelated
	default:
		return Concurrent
	}
}

// chosen returns the side that the operator has taken, if that still holds.
func (s State) chosen(hash string) Side {
	if s.Choice.Local != hash || s.Choice.Cluster != s.Chain.Newest().Hash {
		return ""
	}
	return s.Choice.Take
}

// Gate is what sharing needs to know of this member's gate.
type Gate struct {
	// Accepted is the hash of a source that it neither refuses nor awaits an approval for.
	Accepted string
	// Unpublished means that it has looked, and there is no published file.
	Unpublished bool
}

type action int

const (
	leave   action = iota
	propose        // make the source the next generation
	replace        // write the newest generation over the source
)

// decide says what to do about the source with this hash.
func decide(s State, hash string, gate Gate) action {
	standing, chosen := s.Standing(hash), s.chosen(hash)
	switch {
	case standing == Current:
		return leave
	case chosen == Cluster:
		return replace
	case chosen == Local || standing == Edited:
		if hash != "" && hash == gate.Accepted {
			return propose
		}
		return leave
	case standing == Behind:
		return replace
	case standing == Missing && gate.Unpublished:
		// Beside a published file, a missing source may be a delivery under way.
		return replace
	default:
		return leave
	}
}
