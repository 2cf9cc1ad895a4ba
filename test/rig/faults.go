package rig

import (
	"encoding/base64"
	"encoding/hex"
	"os/exec"
	"syscall"

	"github.com/keyturn-project/keyturn/internal/testenv"
)

// LaunchDaemon starts the daemon without waiting for it, for a machine on which
// a fault may keep it from ending a pass, or from starting at all. The daemon
// sees Name as its host name, which takes root, if only in a user namespace.
func (m *Machine) LaunchDaemon() {
	m.t.Helper()
	if m.Daemon != nil {
		m.said.add(m.Daemon.Output())
	}
	cmd := exec.Command("sh", append([]string{"-c", `hostname "$0" && exec "$@"`, m.Name, m.binary()}, m.RunArgs()...)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWUTS}
	m.Daemon = testenv.StartCommand(m.t, cmd)
}

// Conceal notes the secrets of a config that did not come through Deliver.
// They must not be shown as they are written, decoded, or in hexadecimal.
func (m *Machine) Conceal(config string) {
	m.said.learn(config)
	m.said.mu.Lock()
	defer m.said.mu.Unlock()
	for _, match := range secretField.FindAllStringSubmatch(config, -1) {
		if raw, err := base64.StdEncoding.DecodeString(match[1]); err == nil {
			m.said.secrets[string(raw)], m.said.secrets[hex.EncodeToString(raw)] = true, true
		}
	}
}

// Shown notes more text that must hold no key when the test ends.
func (m *Machine) Shown(text string) { m.said.add(text) }
