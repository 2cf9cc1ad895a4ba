// Package rig puts real keyturn daemons beside real API servers, for the
// end-to-end tests, the soak, the benchmarks and the demo.
package rig

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/testenv"
)

// Machine is a daemon with its files, and maybe an API server that reads its published file.
type Machine struct {
	Name                        string
	Source, Published, StateDir string
	// Addr is the daemon's TCP listener.
	Addr string
	// Flags are those of "keyturn run" besides the paths. Changes apply from the next start.
	Flags []string
	// Binary, if set, is another keyturn for the daemon and the commands.
	Binary string
	// Blind leaves out --single-server, which a daemon of this release with no etcd gets otherwise.
	Blind bool
	// Unasked leaves --auto-rewrite and --auto-scrub on. Otherwise a test sees each state hold still.
	Unasked bool
	// NoRecoveryKey leaves out --recovery-key. Otherwise a daemon of this release seals to
	// RecoveryKey if it has an etcd, and gets "none" if not, unless Flags say otherwise.
	NoRecoveryKey bool
	// API is nil for a standalone daemon, and Daemon until StartDaemon.
	API    *testenv.APIServer
	Daemon *testenv.Process

	t      testenv.T
	keyDir string
	// said is all that earlier daemons and commands have printed.
	said *transcript
}

// NewMachine makes the files of a daemon with no cluster. When the test ends,
// it fails if anything that keyturn printed held a key.
func NewMachine(t testenv.T, name string) *Machine {
	dir := t.TempDir()
	m := &Machine{
		Name: name, Addr: testenv.Addr(t), t: t, said: &transcript{}, keyDir: t.TempDir(),
		Source: filepath.Join(dir, "source.yaml"), Published: filepath.Join(dir, "live", "live.yaml"), StateDir: filepath.Join(dir, "state"),
	}
	m.must(os.Mkdir(filepath.Dir(m.Published), 0o700))
	t.Cleanup(m.checkNoKeyShown)
	return m
}

// WithAPIServer gives the machine an API server, not yet started, on its
// published file, and gives the daemon its cluster flags and a short drain.
func (m *Machine) WithAPIServer(opts testenv.APIServerOptions) *Machine {
	opts.EncryptionConfig, opts.NotStarted = m.Published, true
	m.API = testenv.StartAPIServer(m.t, opts)
	m.Flags = slices.Concat(m.API.Flags(), []string{"--drain=2s"}, m.Flags)
	return m
}

func (m *Machine) must(err error) {
	m.t.Helper()
	if err != nil {
		m.t.Fatalf("%s: %v", m.Name, err)
	}
}

// Deliver replaces the source by a rename, and returns its hash.
func (m *Machine) Deliver(source string) string {
	m.t.Helper()
	m.said.learn(source)
	m.must(os.WriteFile(m.Source+".new", []byte(source), 0o600))
	m.must(os.Rename(m.Source+".new", m.Source))
	return config.Hash([]byte(source))
}

// Seed makes source both the source and the published file, as on a machine
// that had encryption before it had keyturn.
func (m *Machine) Seed(source string) {
	m.t.Helper()
	m.Deliver(source)
	m.must(os.WriteFile(m.Published, []byte(source), 0o600))
}

// SourceHash returns the hash of the source on disk, or "" if it cannot be read.
func (m *Machine) SourceHash() string {
	data, err := config.ReadFile(m.Source)
	if err != nil {
		return ""
	}
	return config.Hash(data)
}

// SourceText returns the source on disk, or "" if there is none.
func (m *Machine) SourceText() string {
	data, _ := os.ReadFile(m.Source)
	return string(data)
}

// PublishedText returns the published file, or "" if there is none.
func (m *Machine) PublishedText() string {
	data, _ := os.ReadFile(m.Published)
	return string(data)
}

// PublishedKeys returns the published readers of a resource, as in "aescbc/new aescbc/old".
func (m *Machine) PublishedKeys(resource string) string {
	f, err := config.Open(m.Published)
	if err != nil {
		return ""
	}
	return strings.Trim(fmt.Sprint(f.Shape().Keys(resource)), "[]")
}

// RunArgs returns the daemon's command line.
func (m *Machine) RunArgs() []string {
	args := slices.Concat([]string{
		"run", "--config", m.Source, "--publish", m.Published, "--state-dir", m.StateDir, "--listen", m.Addr, "--member-name", m.Name,
	}, m.holdStill(), m.Flags)
	if m.Binary == "" && !m.Blind && !m.hasEtcd() {
		args = append(args, "--single-server")
	}
	return append(args, m.recoveryFlags()...)
}

func (m *Machine) holdStill() []string {
	if m.Binary != "" || m.Unasked {
		return nil
	}
	return []string{"--auto-rewrite=false", "--auto-scrub=false"}
}

func (m *Machine) binary() string {
	if m.Binary != "" {
		return m.Binary
	}
	return testenv.Keyturn(m.t)
}

// StartDaemon starts the daemon, and waits until its first pass has ended.
func (m *Machine) StartDaemon() {
	m.t.Helper()
	if m.Daemon != nil {
		m.said.add(m.Daemon.Output())
	}
	m.Daemon = testenv.Start(m.t, m.binary(), m.RunArgs()...)
	m.Await("the first pass", func(s status.Status) bool { return s.Phase != status.Starting })
}

// Keyturn runs a command that talks to this daemon.
func (m *Machine) Keyturn(args ...string) (stdout, stderr string, exit int) {
	m.t.Helper()
	if !slices.Contains(args, "--remote") {
		args = append(slices.Clip(args), "--state-dir", m.StateDir)
	}
	if m.Binary == "" {
		stdout, stderr, exit = testenv.Run(m.t, args...)
	} else {
		var out strings.Builder
		cmd := exec.Command(m.Binary, args...)
		cmd.Stdout = &out
		p := testenv.StartCommand(m.t, cmd)
		exit = p.Wait()
		stdout, stderr = out.String(), p.Output()
	}
	m.said.add(stdout + stderr)
	return stdout, stderr, exit
}

// Expect is Keyturn for a command that must end with a given exit status. It returns all that it printed.
func (m *Machine) Expect(exit int, args ...string) string {
	m.t.Helper()
	var stdout, stderr string
	var got int
	for range 10 { // on a busy machine, a short wait may end before the daemon's first answer
		stdout, stderr, got = m.Keyturn(args...)
		if got == exit || args[0] != "wait" || !strings.Contains(stderr, "timed out: the daemon did not answer") {
			break
		}
	}
	if got != exit {
		m.t.Fatalf("%s: keyturn %s: exit status %d, want %d\n%s%s", m.Name, strings.Join(args, " "), got, exit, stderr, stdout)
	}
	return stderr + stdout
}

// Get fetches a path from the daemon's TCP listener.
func (m *Machine) Get(path string) (code int, body string, err error) {
	client := http.Client{Timeout: testenv.Patience}
	resp, err := client.Get("http://" + m.Addr + path)
	if err != nil {
		return 0, "", err
	}
	defer func() { _ = resp.Body.Close() }()
	data, err := io.ReadAll(resp.Body)
	m.said.add(string(data))
	return resp.StatusCode, string(data), err
}

// Status returns what /status says.
func (m *Machine) Status() (s status.Status, err error) {
	_, body, err := m.Get("/status")
	if err == nil {
		err = json.Unmarshal([]byte(body), &s)
	}
	return s, err
}

// Await returns the first status that is about the source on disk, and that ok accepts.
func (m *Machine) Await(what string, ok func(status.Status) bool) (s status.Status) {
	m.t.Helper()
	testenv.Eventually(m.t, func() (err error) {
		if m.Daemon.Exited() {
			m.t.Fatalf("%s: the daemon has exited:\n%s", m.Name, m.Daemon.Output())
		}
		s, err = m.Status()
		if err == nil && (s.SourceHash != m.SourceHash() || !ok(s)) {
			err = fmt.Errorf("%s: waiting for %s, with status %s (%s): %s", m.Name, what, s.Phase, s.Reason, s.Message)
		}
		return err
	})
	return s
}

// AwaitReason waits for a phase and a reason, which is empty for InSync.
func (m *Machine) AwaitReason(phase status.Phase, reason status.Reason) status.Status {
	m.t.Helper()
	return m.Await(fmt.Sprint(phase, " ", reason), func(s status.Status) bool { return s.Phase == phase && s.Reason == reason })
}

// AwaitInSync waits until the source is published and, with an API server, live.
func (m *Machine) AwaitInSync() status.Status {
	m.t.Helper()
	return m.AwaitReason(status.InSync, "")
}

// WriteManifest writes a static Pod with the API server's present flags, in which
// every path is the host's own, and returns where it is.
func (m *Machine) WriteManifest() string {
	m.t.Helper()
	command, err := json.Marshal(append([]string{"kube-apiserver"}, m.API.Args...))
	m.must(err)
	path := filepath.Join(filepath.Dir(m.Source), "kube-apiserver.yaml")
	m.must(os.WriteFile(path+".new", fmt.Appendf(nil, `{apiVersion: v1, kind: Pod, spec: {volumes: [{name: all, hostPath: {path: /}}],
  containers: [{name: kube-apiserver, volumeMounts: [{name: all, mountPath: /}], command: %s}]}}`, command), 0o600))
	m.must(os.Rename(path+".new", path))
	return path
}

// AwaitCondition waits until a condition has a status.
func (m *Machine) AwaitCondition(t status.ConditionType, truth status.Verdict) (c status.Condition) {
	m.t.Helper()
	m.Await(fmt.Sprint(t, " to be ", truth), func(s status.Status) bool {
		i := slices.IndexFunc(s.Conditions, func(c status.Condition) bool { return c.Type == t && c.Status == truth })
		if i >= 0 {
			c = s.Conditions[i]
		}
		return i >= 0
	})
	return c
}
