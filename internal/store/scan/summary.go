package scan

import (
	"context"
	"slices"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// Totals sums up a Result's Usage.
type Totals struct {
	// Objects are those of known resources. They include Unreadable and Corrupt.
	Objects, Unreadable, Corrupt int64
	// Unmapped are the values of no known resource. They include Unverified,
	// the ones that are encrypted.
	Unmapped, Unverified int64
}

// Totals adds up r.Usage.
func (r *Result) Totals() Totals {
	var t Totals
	for _, u := range r.Usage {
		if u.Resource != "" {
			t.Objects += u.Objects
			t.Unreadable += u.Unreadable
			t.Corrupt += u.Corrupt
			continue
		}
		t.Unmapped += u.Objects
		if u.Key != config.Plaintext {
			t.Unverified += u.Objects
		}
	}
	return t
}

// Summary is a Result, with what the config makes of it.
type Summary struct {
	*Result
	Decrypted bool `json:"decrypted"`
	// KeyIDs has the ID that each KMS v2 provider in use writes with, if that was asked and answered.
	KeyIDs map[config.Key]string `json:"-"`
	// Live is false for a snapshot.
	Live bool `json:"-"`
	// Unused are the config's keys that nothing is stored under, by rule.
	Unused           []Usage `json:"unused,omitempty"`
	PlaintextSecrets int64   `json:"plaintextSecrets"`
	// The rest is set for a snapshot. Prefix is the one that was read.
	Prefix        string     `json:"prefix,omitempty"`
	OtherPrefixes []Prefix   `json:"otherPrefixes,omitempty"`
	Condition     *Condition `json:"file,omitempty"`
	Residue       *Residue   `json:"residue,omitempty"`
}

// Summarize is Prove, with what the config makes of the result.
func Summarize(ctx context.Context, src Source, opts Options) (*Summary, error) {
	result, err := Prove(ctx, src, opts)
	if err != nil {
		return nil, err
	}
	s := &Summary{Result: result, Decrypted: opts.Depth != Prefixes}
	_, s.Live = src.(etcdSource)
	if s.Decrypted {
		s.KeyIDs = result.currentKeyIDs(ctx, opts.Config)
	}
	if opts.Config != nil {
		s.Unused = slices.DeleteFunc(result.Unused(opts.Config.Shape()), func(u Usage) bool { return !opts.selects(u.Resource) })
	}
	for _, u := range result.Usage {
		if u.Resource == "secrets" {
			s.PlaintextSecrets += u.Plaintext()
		}
	}
	if snapshot, ok := src.(*Snapshot); ok {
		s.Prefix, s.OtherPrefixes = snapshot.Prefixes()
		s.Condition, s.Residue = &snapshot.condition, &Residue{}
		if opts.Residue {
			s.Residue, err = snapshot.residue(ctx, opts)
			if err != nil {
				return nil, fault.Unknown(err)
			}
		}
	}
	return s, nil
}

// Stored returns the scanned resources that have any object.
func (r *Result) Stored() map[string]bool {
	stored := map[string]bool{}
	for _, u := range r.Usage {
		stored[u.Resource] = true
	}
	return stored
}
