//go:build soak

package soak

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/etcd"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

// loseKMSKey has the KMS refuse the key that every Secret is under, and offers an
// edit. Nothing may be published until a rewrite has rescued them, or the key is back.
func loseKMSKey(c *campaign) {
	for c.source() == c.scheduled { // it has overtaken the source that this round asked for
		c.edit(c.kmsSource())
		c.converge((*campaign).kmsSource)
	}
	plugin, keyID := c.plugins[0], "after-"+c.newName()
	c.note("fault: a KMS loses a key")
	before := c.source()
	plugin.SetKeyID(keyID)
	plugin.SetMinKeyID(keyID)
	c.edit(c.staticSource())
	moved := func(m *member) bool { return m.PublishedText() != before }
	holds := func(m *member) bool {
		return m.hasGoodSource() && m.says(status.KMSUnhealthy) && strings.Contains(m.status.Message, "nothing is published")
	}
	if c.await("publishing to be held", func() bool { return c.all(holds) || slices.ContainsFunc(c.members, moved) }) && c.all(holds) {
		c.note(heldForLostKey, c.describe())
		c.storm(3, c.killDaemon) // the hold has to outlive the daemon
	}
	if slices.ContainsFunc(c.members, moved) {
		stored, err := c.etcd.Client.Get(c.t.Context(), "/registry/secrets/default/first-", clientv3.WithPrefix())
		fx.Must(c.t, err)
		for _, kv := range stored.Kvs {
			fx.Equal(c.t, "whether "+string(kv.Key)+" was rescued before a publish", bytes.Contains(kv.Value, []byte(keyID)), true)
		}
		c.note("objects rescued from a lost KMS key")
	}

	plugin.SetMinKeyID("")
	// A daemon that answers has its signal handler.
	c.pursue("the daemons", func() bool { return c.all(func(m *member) bool { return m.status.Phase != "" }) })
	for _, m := range c.members {
		m.Daemon.Signal(syscall.SIGHUP)
	}
}

const (
	quota = 64 << 20
	// crowded leaves a rewrite a little room, and bulk is more than etcd has left then.
	crowded, bulk = quota - 10<<20, 12 << 20
	chunk         = 256 << 10
)

// crowdEtcd asks for a rewrite that would take etcd past its quota. Then it
// fills etcd itself, and in the end makes room as the hint says.
func crowdEtcd(c *campaign) {
	c.note("fault: etcd near its quota")
	client := c.etcd.Dial()
	space := func() (m etcd.Member) {
		testenv.Eventually(c.t, func() error { m = client.Members(c.t.Context(), client.Main())[0]; return m.Err })
		return m
	}
	for i := 0; i < bulk/chunk && !c.over(); {
		if c.members[i%len(c.members)].API.PutSecret("kube-public", testenv.SecretName(i), strings.Repeat("x", chunk)) == nil {
			i++
		} else {
			c.tend()
		}
	}
	for i := 0; space().File < crowded; i++ {
		c.etcd.Put(fmt.Sprint("/testenv/ballast/", i), make([]byte, chunk))
		time.Sleep(30 * time.Millisecond) // etcd's figures lag by 100 ms
	}
	c.edit(c.staticSource())
	pauses := func(m *member) bool { return strings.Contains(m.status.Message, "quota") }
	if c.await("the rewrite to pause", func() bool { fx.Must(c.t, space().Alarm()); return slices.ContainsFunc(c.members, pauses) }) {
		c.storm(3, c.killDaemon) // whoever takes over has to pause too
		fx.Must(c.t, space().Alarm())
		c.note(pausedForQuota, space().Space)

		c.note("fault: etcd out of space")
		c.etcd.Fill()
		c.storm(4, c.killDaemon, c.goodEdit, c.badEdit)
	}
	c.etcd.DeletePrefix("/testenv/")
	c.etcd.DeletePrefix("/registry/secrets/kube-public/")
	c.etcd.Reclaim()
}
