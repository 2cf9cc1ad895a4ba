package share

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"time"
)

// maxChain is how many generations are remembered.
const maxChain = 500

// Generation is a source that has won its place in the chain.
type Generation struct {
	Number int64  `json:"number"`
	Hash   string `json:"hash"`
	// Member is where the edit was made.
	Member string    `json:"member"`
	Time   time.Time `json:"time"`
}

// Chain is the cluster's generations, oldest first. It is never changed once made.
type Chain []Generation

// Newest returns the cluster's source, or the zero Generation if there is none.
func (c Chain) Newest() Generation {
	if len(c) == 0 {
		return Generation{}
	}
	return c[len(c)-1]
}

// Number returns the latest generation that has this hash, or 0.
func (c Chain) Number(hash string) int64 {
	for _, g := range slices.Backward(c) {
		if g.Hash == hash {
			return g.Number
		}
	}
	return 0
}

func (c Chain) extend(hash, member string, now time.Time) Chain {
	next := Generation{c.Newest().Number + 1, hash, member, now.UTC().Truncate(time.Second)}
	return slices.Concat(c[max(0, len(c)-maxChain+1):], Chain{next})
}

// compare orders all chains, even the two sides of a fork, so every member picks
// the same one and no replay can turn one back. Picking a side overwrites nothing:
// a source from the other is in conflict.
func (c Chain) compare(other Chain) int {
	a, b := c.Newest(), other.Newest()
	return cmp.Or(cmp.Compare(a.Number, b.Number), a.Time.Compare(b.Time), cmp.Compare(c.digest(), other.digest()))
}

// digest stands for the chain of source hashes in a request and its envelope.
func (c Chain) digest() string {
	sum := sha256.New()
	for _, g := range c {
		sum.Write(frame(strconv.FormatInt(g.Number, 10), g.Hash))
	}
	return fmt.Sprintf("%x", sum.Sum(nil))
}

var sourceHash = regexp.MustCompile(`^sha256:[0-9a-f]{64}$`)

func (c Chain) wellFormed() bool {
	if len(c) == 0 || len(c) > maxChain || c[0].Number < 1 || c[0].Number > 1<<53 {
		return false
	}
	for i, g := range c {
		if g.Number != c[0].Number+int64(i) || !sourceHash.MatchString(g.Hash) {
			return false
		}
	}
	return true
}
