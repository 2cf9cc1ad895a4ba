package install

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/recovery"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

const recoveryFlag = "recovery-key"

const giveRecoveryKey = `pass --recovery-key with an SSH public key, or with the FILE.pub that "keyturn recovery-key FILE" makes on another machine; ` +
	"or --recovery-key=none, if you back up each new key yourself"

// planRecovery gives the daemon the operator's public keys, or else those of the
// earlier installation. The copy is named after its content. The daemon reads it
// only when it starts, and another name changes its command line, which restarts it.
func (s *setup) planRecovery() error {
	choice := s.common.Recovery
	switch {
	case choice.None:
		s.recoveryKey = recovery.None
	case choice.Made():
		var lines strings.Builder
		for _, r := range choice.Recipients {
			lines.WriteString(r.String() + "\n")
		}
		data := []byte(lines.String())
		s.recoveryKey = filepath.Join(s.tree.recovery(), fmt.Sprintf("%.12s.pub", strings.TrimPrefix(config.Hash(data), "sha256:")))
		s.dir(s.tree.recovery(), "for the recovery key's public half")
		return s.file(s.recoveryKey, "the recovery key "+strings.Join(choice.Fingerprints(), ", "), data, 0o600)
	case s.sealsKeys():
		if _, err := recovery.ReadChoice([]string{s.host.path(s.recoveryKey)}); err != nil {
			return fault.Errorf("keyturn would not start without its copy of the recovery key: %s", fault.Message(err)).WithHint("pass --recovery-key again")
		}
	case s.recoveryKey == "" && s.scheduled():
		return needsRecoveryKey("--rotate-every")
	case s.recoveryKey == "":
		s.warn("With no --recovery-key, this machine seals no key into etcd's backups, and refuses to rotate.")
	}
	return nil
}

func needsRecoveryKey(what string) error {
	return fault.Wrap(OptionError(what + " needs a recovery key: without one, etcd's backups are unreadable once these machines are lost. Nothing was changed.")).
		WithHint(giveRecoveryKey)
}

func (s *setup) sealsKeys() bool { return s.recoveryKey != "" && s.recoveryKey != recovery.None }

// adviseBackup says what the operator has to keep, now that there is a new key.
func (s *setup) adviseBackup() {
	if s.sealsKeys() {
		s.next("Keep the recovery key's private half off the cluster. It opens every etcd backup, so you need not save the encryption keys.")
		return
	}
	s.next("Back up %s now, and after every rotation. With --recovery-key=none, etcd's backups are unreadable without it.", s.sourcePath)
}
