// Package ha runs three daemons beside three real API servers on one etcd.
// The scenarios that wait on the servers' polls are behind the build tag "soak".
package ha

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/scan"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/test/rig"
)

// cluster is a control plane that scenarios use one after another. As a
// testenv.T it keeps its processes for the whole test, and blames the scenario
// that is running.
type cluster struct {
	*testing.T
	scenario *testing.T

	etcd          *testenv.Etcd
	all           []*rig.Machine
	cp1, cp2, cp3 *rig.Machine
}

func (c *cluster) Fatalf(format string, args ...any) {
	c.scenario.Helper()
	c.scenario.Fatalf(format, args...)
}

func (c *cluster) Logf(format string, args ...any) {
	c.scenario.Helper()
	c.scenario.Logf(format, args...)
}

// newCluster starts etcd, and nothing else. hosts are the host names of cp1, cp2 and cp3.
func newCluster(t *testing.T, opts testenv.EtcdOptions, hosts [3]string) *cluster {
	c := &cluster{T: t, scenario: t}
	c.etcd = testenv.StartEtcd(c, opts)
	for i, host := range hosts {
		c.all = append(c.all, c.machine(fmt.Sprint("cp", i+1), host))
	}
	c.cp1, c.cp2, c.cp3 = c.all[0], c.all[1], c.all[2]
	return c
}

var ownHosts = [3]string{"cp1", "cp2", "cp3"}

func (c *cluster) machine(name, host string) *rig.Machine {
	return rig.NewMachine(c, name).WithAPIServer(testenv.APIServerOptions{Etcd: c.etcd, Hostname: host})
}

// run runs a scenario, unless an earlier one has left the cluster in an unknown state.
func (c *cluster) run(name string, scenario func(*testing.T, *cluster)) {
	if c.Failed() {
		c.FailNow()
	}
	c.Run(name, func(t *testing.T) {
		c.scenario = t
		defer func() { c.scenario = c.T }()
		scenario(t, c)
	})
}

func (c *cluster) startServers() {
	c.cp1.API.Start() // alone, as the first start fills an empty etcd
	for _, m := range c.all {
		m.API.Launch()
	}
	for _, m := range c.all {
		m.API.Start()
	}
}

func (c *cluster) deliver(source string) {
	for _, m := range c.all {
		m.Deliver(source)
	}
}

func (c *cluster) traffic(machines ...*rig.Machine) *rig.Traffic {
	var servers []*testenv.APIServer
	for _, m := range machines {
		servers = append(servers, m.API)
	}
	return rig.StartTraffic(c.scenario, servers...)
}

func (c *cluster) converge(traffic *rig.Traffic, machines ...*rig.Machine) {
	c.scenario.Helper()
	rig.Hurry(traffic, machines, rig.InSync)
}

// isLive reports whether the API server runs the published file. It suits rig.Hurry.
func isLive(m *rig.Machine) bool {
	s, err := m.Status()
	return err == nil && s.SourceHash == m.SourceHash() && s.LiveEvidence != "" && s.Reason != status.Publishing
}

// waits returns m's status once it is Waiting for this reason, on exactly these
// members, with a message that holds says.
func (c *cluster) waits(m *rig.Machine, reason status.Reason, says string, members ...string) status.Status {
	c.scenario.Helper()
	s := m.Await(fmt.Sprintf("Waiting (%s) on %v, saying %q", reason, members, says), func(s status.Status) bool {
		return s.Phase == status.Waiting && s.Reason == reason && slices.Equal(s.WaitingFor, members) && strings.Contains(s.Message, says)
	})
	c.Logf("%s$ keyturn status\n%s", m.Name, m.Expect(0, "status"))
	return s
}

// says runs a command on m, and checks its exit status and what it prints.
func (c *cluster) says(m *rig.Machine, exit int, command string, wants ...string) string {
	c.scenario.Helper()
	output := m.Expect(exit, strings.Fields(command)...)
	c.Logf("%s$ keyturn %s\n%s", m.Name, command, output)
	fx.Contains(c.scenario, output, wants...)
	return output
}

// writes checks the write key in each machine's published file.
func (c *cluster) writes(key string, machines ...*rig.Machine) {
	c.scenario.Helper()
	for _, m := range machines {
		fx.Equal(c.scenario, "write key of "+m.Name, writeKey(m), key)
	}
}

func writeKey(m *rig.Machine) string {
	key, _, _ := strings.Cut(m.PublishedKeys("secrets"), " ")
	return key
}

// allUnder checks, by a scan of its own, that every object of a resource decrypts and is under one key.
func (c *cluster) allUnder(resource, key string) scan.Usage {
	t := c.scenario
	t.Helper()
	stdout, stderr, exit := testenv.Run(t, slices.Concat([]string{"scan", "--config", c.cp1.Published, "--resource", resource, "-o", "json"}, c.etcd.Flags())...)
	fx.Equal(t, "scan's exit status, with "+stderr, exit, 0)
	var result scan.Result
	fx.Must(t, json.Unmarshal([]byte(stdout), &result))
	used := slices.DeleteFunc(result.Usage, func(u scan.Usage) bool { return u.Objects == 0 })
	if len(used) != 1 || used[0].Key.String() != key {
		t.Fatalf("want all %s under %s, got %s", resource, key, stdout)
	}
	return used[0]
}

// members returns the names that "keyturn member list" gives on m.
func (c *cluster) members(m *rig.Machine) string {
	stdout, stderr, exit := m.Keyturn("member", "list", "-o", "json")
	fx.Equal(c.scenario, "exit status of member list, with "+stderr, exit, 0)
	var list struct{ Members []status.Member }
	fx.Must(c.scenario, json.Unmarshal([]byte(stdout), &list))
	var names []string
	for _, member := range list.Members {
		names = append(names, member.Name)
	}
	return strings.Join(names, " ")
}

func (c *cluster) awaitMembers(m *rig.Machine, names string) {
	m.Await("the members "+names, func(status.Status) bool { return c.members(m) == names })
}

func (c *cluster) prints(p *testenv.Process, want string) {
	testenv.Eventually(c, func() error {
		if exited, output := p.Exited(), p.Output(); strings.Contains(output, want) {
			return nil
		} else if exited {
			c.Fatalf("it exited without saying %q:\n%s", want, output)
		}
		return fmt.Errorf("no %q in:\n%s", want, p.Output())
	})
}

// awaitLeases waits until n API servers have an identity Lease, which may come after they are ready.
func (c *cluster) awaitLeases(n int64) {
	testenv.Eventually(c, func() error {
		resp, err := c.etcd.Client.Get(c.Context(), leasePrefix, clientv3.WithPrefix(), clientv3.WithCountOnly())
		if err == nil && resp.Count != n {
			err = fmt.Errorf("etcd has %d identity Leases, want %d", resp.Count, n)
		}
		return err
	})
}

const leasePrefix = "/registry/leases/kube-system/apiserver-"
