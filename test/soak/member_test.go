//go:build soak

package soak

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/testenv"
	"github.com/keyturn-project/keyturn/test/rig"
)

// The drain outlasts any write. Daemons and servers both need the gate for KMS v1.
const (
	requestTimeout = "--request-timeout=8s"
	drain          = "--drain=10s"
	kmsV1          = "--feature-gates=KMSv1=true"
)

// member is a machine, with what the campaign has done to it.
type member struct {
	*rig.Machine
	c       *campaign
	version string
	daemons []*testenv.Process
	status  status.Status

	// A process that was killed stays down until its time.
	daemonDue, serverDue time.Time
	killed               bool
	// starved is whether the disk has been full since the daemon was started.
	starved bool
	full    int
	// lostID is whether member.json has been damaged, which excuses a DuplicateMember.
	lostID bool
	// startedOn is the file that the server was started on, and ready whether it has come up since.
	startedOn     string
	startedOnInfo os.FileInfo
	ready         bool
}

func newMember(c *campaign, name, version string) *member {
	m := &member{Machine: rig.NewMachine(c.t, name), c: c, version: version}
	m.Flags = []string{"--auto-rewrite", kmsV1, "--rewrite-qps=40", drain, "--scan-interval=1m"}
	m.WithAPIServer(testenv.APIServerOptions{Etcd: c.etcd, Version: version, Hostname: name, Flags: []string{requestTimeout, kmsV1}})
	mountSmallDisk(c.t, m.StateDir)
	mountSmallDisk(c.t, filepath.Dir(m.Published))
	return m
}

func (m *member) startDaemon() {
	m.LaunchDaemon()
	m.daemons, m.killed, m.starved = append(m.daemons, m.Daemon), false, m.full > 0
}

func (m *member) startServer() {
	m.startedOnInfo, _ = os.Stat(m.Published) // without one, the boot does not count
	m.startedOn, m.ready = config.Hash([]byte(m.PublishedText())), false
	m.API.Launch()
}

func (m *member) logs() string {
	var b strings.Builder
	for _, daemon := range m.daemons {
		b.WriteString(daemon.Output())
	}
	return b.String()
}

func (m *member) tend() {
	m.tendServer()
	if m.Daemon.Exited() {
		m.status = status.Status{}
		if !m.killed && (!m.starved || !strings.Contains(m.Daemon.Output(), "no space left")) {
			m.c.t.Fatalf("%s: the daemon has exited by itself:\n%s", m.Name, m.Daemon.Output())
		}
		if !m.killed {
			m.c.note("daemon could not start on a full disk", m.Name)
			m.killed, m.daemonDue = true, time.Now().Add(3*time.Second)
		}
		if time.Now().After(m.daemonDue) {
			m.startDaemon()
		}
		return
	}
	s, err := m.Status()
	if err != nil {
		m.status = status.Status{}
		return
	}
	if s.Reason != m.status.Reason && s.Reason != "" {
		m.c.counts.add("status " + string(s.Reason))
	}
	m.status = s
	if (m.c.hurried || time.Now().After(m.c.end)) && m.hasFileToLoad() {
		m.c.counts.add("API server restarted onto a new file")
		m.API.Kill()
		m.startServer()
	}
	m.mend()
}

// hasFileToLoad reports whether a restart would confirm the published file. The
// start time that a server reports can be a second early, so before 1.34 a
// restart right after the publish proves nothing, and costs minutes of waiting.
func (m *member) hasFileToLoad() bool {
	info, err := os.Stat(m.Published)
	return err == nil && time.Since(info.ModTime()) > 2*time.Second &&
		m.ready && m.status.LiveEvidence == "" && m.status.PublishedHash != "" &&
		m.startedOn != m.status.PublishedHash && m.startedOn != config.Hash([]byte(m.PublishedText()))
}

func (m *member) tendServer() {
	if m.API.Process.Exited() {
		if m.ready = false; time.Now().After(m.serverDue) {
			m.startServer()
		}
		return
	}
	if m.ready || !m.serverReady() {
		return
	}
	m.ready = true
	if info, err := os.Stat(m.Published); err == nil && os.SameFile(info, m.startedOnInfo) && info.ModTime().Equal(m.startedOnInfo.ModTime()) {
		m.c.files.bootedByMember(m.startedOn)
	}
}

// serverReady does not wait long: a server that is starting listens, and does not answer.
func (m *member) serverReady() bool {
	ctx, cancel := context.WithTimeout(context.Background(), 500*time.Millisecond)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, m.API.URL+"/readyz", nil)
	if err != nil {
		return false
	}
	resp, err := m.API.HTTPClient.Do(req)
	if err != nil {
		return false
	}
	_ = resp.Body.Close()
	return resp.StatusCode == http.StatusOK
}

// mend does what the status asks of an operator. It never approves drop-key.
func (m *member) mend() {
	switch s := m.status; {
	case s.Reason == status.DuplicateMember && m.lostID:
		if _, _, exit := m.Keyturn("member", "remove", "--force", m.Name); exit == 0 {
			m.c.note("mend: member remove --force", m.Name)
		}
	case s.Reason == status.ApprovalNeeded && strings.Contains(s.Hint, "--allow=plaintext") && s.SourceHash == config.Hash([]byte(m.c.source())):
		if _, _, exit := m.Keyturn("approve", s.SourceHash, "--allow=plaintext"); exit == 0 {
			m.c.note("mend: approve plaintext", m.Name)
		}
	}
}
