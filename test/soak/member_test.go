//go:build soak

package soak

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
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
	credentials

	// A process that was killed stays down until its time.
	daemonDue, serverDue time.Time
	killed               bool
	// starved is whether the disk has been full since the daemon was started.
	starved bool
	full    int
	// damaged is whether the state directory has been since the daemon was started.
	damaged bool
	// forgetful is whether it may have lost its history since the last convergence.
	forgetful bool
	// lostID is whether member.json has been damaged, which excuses a DuplicateMember.
	lostID bool
	// startedOn is the file that the server was started on, and ready whether it has come up since.
	startedOn     string
	startedOnInfo os.FileInfo
	ready         bool
	readyAt       time.Time
	// misled is whether the server reads another file than the published one.
	misled bool
	// held, while a premise is false, has the keys that must stay as they are.
	held []config.Key
	// mendedAt keeps the operator from repeating a command before it can show.
	mendedAt time.Time
}

func newMember(c *campaign, name, version string) *member {
	m := &member{Machine: rig.NewMachine(c.t, name), c: c, version: version}
	m.WithAPIServer(testenv.APIServerOptions{Etcd: c.etcd, Version: version, Hostname: name, Flags: []string{requestTimeout, kmsV1}})
	m.Unasked = true
	m.makeCredentials()
	m.setFlags(c.etcd)
	mountSmallDisk(c.t, m.StateDir)
	mountSmallDisk(c.t, filepath.Dir(m.Published))
	return m
}

// setFlags and setBinary apply from the daemon's next start.
func (m *member) setFlags(etcd *testenv.Etcd, more ...string) {
	m.Flags = slices.Concat(etcd.Flags(), more, []string{
		"--kubeconfig=" + m.kubeconfig, kmsV1, "--rewrite-qps=40", drain, "--scan-interval=1m",
		"--share-secret=" + m.c.shareSecret, "--rotate-every=2m",
	})
	switch {
	case !m.isCurrent():
		m.Flags = append(m.Flags, "--auto-rewrite")
	case !m.external:
		m.Flags = append(m.Flags, "--client-ca-file="+m.caFile)
	}
}

func (m *member) setBinary(path string) {
	m.Binary = path
	m.setFlags(m.c.etcd)
}

// isCurrent is false for the released daemon.
func (m *member) isCurrent() bool { return m.Binary == "" }

func (m *member) startDaemon() {
	m.LaunchDaemon()
	m.daemons, m.killed, m.starved = append(m.daemons, m.Daemon), false, m.full > 0
	m.damaged = false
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
	m.checkHeld()
	m.checkRenewal()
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
	for _, condition := range s.Conditions {
		if condition.Status == status.False && condition.Reason != m.condition(condition.Type).Reason {
			m.c.counts.add(fmt.Sprintf("condition not %s: %s", condition.Type, condition.Reason))
		}
	}
	m.status = s
	if (time.Now().After(m.c.pollUntil) || m.c.over()) && m.hasFileToLoad() {
		m.c.counts.add("API server restarted onto a new file")
		m.API.Kill()
		m.startServer()
	}
	m.mend()
}

func (m *member) says(reason status.Reason) bool {
	return m.status.Reason == reason && m.status.SourceHash == m.SourceHash()
}

// condition returns the zero Condition if the daemon has not given this one.
func (m *member) condition(t status.ConditionType) status.Condition {
	for _, condition := range m.status.Conditions {
		if condition.Type == t {
			return condition
		}
	}
	return status.Condition{}
}

// confirmed reports whether the daemon knows that its server runs the published file.
func (m *member) confirmed() bool {
	return m.status.LiveEvidence != "" && m.status.PublishedHash == config.Hash([]byte(m.PublishedText()))
}

// hasFileToLoad reports whether a restart would confirm the published file. The
// start time that a server reports can be a second early, so before 1.34 a
// restart right after the publish proves nothing. Where one has not helped, as
// after a loss of state, another saves minutes of waiting.
func (m *member) hasFileToLoad() bool {
	info, err := os.Stat(m.Published)
	if err != nil || time.Since(info.ModTime()) < 2*time.Second || !m.ready || m.misled {
		return false
	}
	isNew := m.startedOn != m.status.PublishedHash && m.startedOn != config.Hash([]byte(m.PublishedText()))
	return m.status.LiveEvidence == "" && m.status.PublishedHash != "" && (isNew || time.Since(m.readyAt) > 40*time.Second)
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
	m.ready, m.readyAt = true, time.Now()
	if info, err := os.Stat(m.Published); err == nil && !m.misled && os.SameFile(info, m.startedOnInfo) && info.ModTime().Equal(m.startedOnInfo.ModTime()) {
		m.c.files.bootedByMember(m.startedOn)
	}
}

// serverReady does not wait long: a server that is starting listens, and does not answer.
func (m *member) serverReady() bool {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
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
