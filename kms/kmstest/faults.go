package kmstest

import (
	"context"
	"slices"
	"time"

	"google.golang.org/grpc/status"
)

// Calls counts the calls that have reached a plugin, failed ones included.
type Calls struct {
	// Status counts v2's Status and v1's Version.
	Status           int
	Encrypt, Decrypt int
}

type state struct {
	// versions are the IDs that the key has had, ending with the current one.
	versions    []string
	minVersion  string
	delay       time.Duration
	hung        bool
	failure     error
	denyDecrypt bool
	lastDenial  time.Time
}

func (s state) version() string { return s.versions[len(s.versions)-1] }

// SetDelay makes every call take d longer.
func (p *Plugin) SetDelay(d time.Duration) { p.update(func(s *state) { s.delay = d }) }

// SetHung makes calls block until they are cancelled or SetHung(false) is called.
func (p *Plugin) SetHung(hung bool) { p.update(func(s *state) { s.hung = hung }) }

// DenyDecrypt makes Decrypt fail with PermissionDenied while all else works,
// as with a cloud role that may only encrypt.
func (p *Plugin) DenyDecrypt(deny bool) { p.update(func(s *state) { s.denyDecrypt = deny }) }

// SetKeyID changes the v2 key ID. Data under earlier IDs stays readable.
func (p *Plugin) SetKeyID(id string) {
	p.update(func(s *state) { s.versions = append(slices.Clip(s.versions), id) })
}

// SetMinKeyID makes a v2 Decrypt refuse the data of the key IDs that came before
// id, as Vault's min_decryption_version does. An id that the plugin has not had,
// such as "", refuses nothing.
func (p *Plugin) SetMinKeyID(id string) { p.update(func(s *state) { s.minVersion = id }) }

// SetError makes every call fail with err, as when the KMS is sealed. nil ends that.
func (p *Plugin) SetError(err error) { p.update(func(s *state) { s.failure = err }) }

// Calls returns the counts so far.
func (p *Plugin) Calls() Calls {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.calls
}

func (p *Plugin) update(change func(*state)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change(&p.state)
	close(p.changed)
	p.changed = make(chan struct{})
}

// admit counts a call, holds it as long as the faults demand, and returns the
// state to answer it from.
func (p *Plugin) admit(ctx context.Context, count *int) (state, error) {
	p.mu.Lock()
	*count++
	p.mu.Unlock()
	for arrived := time.Now(); ; {
		p.mu.Lock()
		s, changed := p.state, p.changed
		p.mu.Unlock()

		var due <-chan time.Time
		if !s.hung {
			left := s.delay - time.Since(arrived)
			if left <= 0 {
				return s, s.failure
			}
			due = time.After(left)
		}
		select {
		case <-due:
		case <-changed:
		case <-ctx.Done():
			return s, status.FromContextError(ctx.Err()).Err()
		}
	}
}
