package rig

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
)

// transcript collects keyturn's output, and the secrets that must not be in it.
type transcript struct {
	mu      sync.Mutex
	outputs map[string]bool
	secrets map[string]bool
}

var secretField = regexp.MustCompile(`secret"?: *"?([A-Za-z0-9+/]{16})`)

func (tr *transcript) add(output string) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	if tr.outputs == nil {
		tr.outputs = map[string]bool{}
	}
	tr.outputs[output] = true
}

// learn notes the start of each secret in a config, however broken that is.
func (tr *transcript) learn(config string) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	if tr.secrets == nil {
		tr.secrets = map[string]bool{}
	}
	for _, match := range secretField.FindAllStringSubmatch(config, -1) {
		tr.secrets[match[1]] = true
	}
}

func (m *Machine) checkNoKeyShown() {
	if m.Daemon != nil {
		m.said.add(m.Daemon.Output())
	}
	archived, _ := filepath.Glob(filepath.Join(m.StateDir, "archive", "*.yaml"))
	for _, path := range archived {
		data, _ := os.ReadFile(path)
		m.said.learn(string(data))
	}
	for _, name := range []string{"state.json", "history.jsonl"} {
		data, _ := os.ReadFile(filepath.Join(m.StateDir, name))
		m.said.add(string(data))
	}
	for output := range m.said.outputs {
		for secret := range m.said.secrets {
			if strings.Contains(output, secret) {
				m.t.Fatalf("%s: keyturn showed a key:\n%s", m.Name, output)
			}
		}
	}
}
