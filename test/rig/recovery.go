package rig

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"filippo.io/age"
)

var recoveryKey = sync.OnceValues(age.GenerateHybridIdentity)

// RecoveryKey returns the paths of the private and the public key that all machines share.
func (m *Machine) RecoveryKey() (private, public string) {
	m.t.Helper()
	identity, err := recoveryKey()
	m.must(err)
	private = filepath.Join(m.keyDir, "recovery.key")
	public = private + ".pub"
	if _, err := os.Stat(public); err != nil {
		m.must(os.WriteFile(private, []byte(identity.String()+"\n"), 0o600))
		m.must(os.WriteFile(public, []byte(identity.Recipient().String()+"\n"), 0o600))
	}
	return private, public
}

func (m *Machine) hasFlag(prefix string) bool {
	return slices.ContainsFunc(m.Flags, func(flag string) bool { return strings.HasPrefix(flag, prefix) })
}

func (m *Machine) hasEtcd() bool {
	return m.hasFlag("--etcd-servers") || m.hasFlag("--apiserver-manifest")
}

func (m *Machine) recoveryFlags() []string {
	switch {
	case m.Binary != "" || m.NoRecoveryKey || m.hasFlag("--recovery-key"):
		return nil
	case !m.hasEtcd():
		return []string{"--recovery-key=none"}
	}
	_, public := m.RecoveryKey()
	return []string{"--recovery-key=" + public}
}
