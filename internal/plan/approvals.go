package plan

import (
	"fmt"
	"slices"

	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// Waiver is a safeguard that an operator can set aside. No approval waives a key
// that a server may be writing, or a trial that has failed.
type Waiver uint

// The safeguards.
const (
	Encryption      Waiver = 1 << iota // a resource that is encrypted stays so
	Scan                               // etcd holds nothing that the next file cannot read
	EndpointTrial                      // a KMS provider's new endpoint decrypts what the old one encrypts
	OverwrittenKeys                    // the keys of an overwritten file are held
	LostObjects                        // not even an object that no known key reads is left behind
	KMSHealth                          // the next file's plugins work
	ForwardOnly                        // no key writes again once it has been replaced or destroyed
	FreeNames                          // no key of the source reuses a name, but for a repair. No approval waives it.
)

// waivers is all that each approval does.
var waivers = map[status.Allowance]Waiver{
	status.AllowPlaintext:    Encryption,
	status.AllowDropKey:      Scan | EndpointTrial | OverwrittenKeys,
	status.AllowUnreadable:   LostObjects,
	status.AllowUnhealthyKMS: KMSHealth,
	status.AllowOldKey:       ForwardOnly,
}

// Waives reports whether the approvals set a safeguard aside.
func (in Input) Waives(w Waiver) bool {
	return in.supposed&w != 0 || slices.ContainsFunc(in.Approved, func(a status.Allowance) bool { return waivers[a]&w != 0 })
}

// Supposing returns in as it would be if some safeguards were met.
func (in Input) Supposing(met Waiver) Input {
	in.supposed |= met
	return in
}

// Outlasting returns the approvals that remain once the step is published. One
// that was given to get past a first publish or a new endpoint must not also
// waive the scan of a retirement that follows.
func (s *Step) Outlasting(approved []status.Allowance) []status.Allowance {
	usesUp := s.first || len(s.Moved) > 0
	return slices.DeleteFunc(slices.Clone(approved), func(a status.Allowance) bool { return usesUp && waivers[a]&Scan != 0 })
}

// Approval returns the command that grants a for a source, quoted.
func Approval(sourceHash string, a status.Allowance) string {
	return fmt.Sprintf(`"keyturn approve %s --allow=%s"`, text.ShortHash(sourceHash), a)
}

func (p planner) approval(a status.Allowance) string { return Approval(p.Source.Hash(), a) }
