package scrub

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/keyturn-project/keyturn/internal/store/etcd"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

func TestScrub(t *testing.T) {
	e := testenv.StartEtcd(t, testenv.EtcdOptions{Members: 3, TLS: true})
	const old = "the-old-value"
	e.Put("/registry/secrets/a/1", []byte(old))
	e.Put("/registry/secrets/a/1", []byte("new"))
	holders := func() (n int) {
		for _, m := range e.Members {
			data, err := os.ReadFile(filepath.Join(m.DataDir, "member", "snap", "db"))
			fx.Must(t, err)
			n += min(1, bytes.Count(data, []byte(old)))
		}
		return n
	}
	testenv.Eventually(t, func() error {
		if holders() < 3 {
			return os.ErrNotExist
		}
		return nil
	})
	// As on a kubeadm machine, only the local member is given.
	config := e.Config()
	config.Servers = e.Endpoints[:1]
	client, err := etcd.Dial(config)
	fx.Must(t, err)
	defer func() { _ = client.Close() }()
	opts := Options{Etcd: client, Timeout: testenv.Patience}
	// A loaded machine can set off an election at any time.
	run := func() (result *Result) {
		testenv.Eventually(t, func() (err error) {
			result, err = Run(t.Context(), opts)
			return err
		})
		return result
	}
	alarm := func(action etcdserverpb.AlarmRequest_AlarmAction, kind etcdserverpb.AlarmType) {
		_, err := etcdserverpb.NewMaintenanceClient(e.Client.ActiveConnection()).
			Alarm(t.Context(), &etcdserverpb.AlarmRequest{Action: action, MemberID: 1, Alarm: kind})
		fx.Must(t, err)
	}

	members := run().Clusters[0].Members
	if len(members) != 3 || !members[2].Leader || members[0].Scrubbed {
		t.Fatalf("plan: %+v", members)
	}
	fx.Equal(t, "members that hold the old value after a plan", holders(), 3)

	opts.Apply = true
	alarm(etcdserverpb.AlarmRequest_ACTIVATE, etcdserverpb.AlarmType_CORRUPT)
	_, err = Run(t.Context(), opts)
	fx.Contains(t, err.Error(), "CORRUPT")
	alarm(etcdserverpb.AlarmRequest_DEACTIVATE, etcdserverpb.AlarmType_CORRUPT)
	fx.Equal(t, "members that hold the old value after a refusal", holders(), 3)

	// It stops for a member that fails between two turns.
	var lost *testenv.EtcdMember
	opts.Scrubbed = func(done Member) {
		if lost = e.Members[1]; done.Endpoint == lost.Endpoint {
			lost = e.Members[2]
		}
		lost.Kill()
	}
	var result *Result
	testenv.Eventually(t, func() error {
		if result, err = Run(t.Context(), opts); lost == nil {
			return err
		}
		return nil
	})
	if err == nil || !fault.IsUnknown(err) && !strings.Contains(err.Error(), "not healthy") || result.Clusters[0].Members[1].Scrubbed {
		t.Fatalf("with a member lost: %+v, %v", result, err)
	}
	fx.Equal(t, "members that hold the old value after one turn", holders(), 2)

	e.Start()
	opts.Scrubbed = nil
	alarm(etcdserverpb.AlarmRequest_ACTIVATE, etcdserverpb.AlarmType_NOSPACE)
	cluster := run().Clusters[0]
	fx.Equal(t, "members that hold the old value", holders(), 0)
	fx.Equal(t, "the alarm is shown", cluster.NoSpace, true)
	fx.Equal(t, "the current value", string(e.Get("/registry/secrets/a/1")), "new")
	for _, m := range cluster.Members {
		if !m.Scrubbed || m.BytesAfter == 0 {
			t.Errorf("member: %+v", m)
		}
	}
}
