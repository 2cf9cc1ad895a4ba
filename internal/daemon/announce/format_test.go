package announce

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/keyturn-project/keyturn/internal/status"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

func TestSampleOfTheConfigMap(t *testing.T) {
	at := time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	want := Member{Version: 1, Keyturn: "v0.2.0", Updated: at, Status: status.Status{
		Cause:  status.Cause{Phase: status.Waiting, Reason: status.PeerPending, Message: "cp2 lacks key2", Hint: "start it", WaitingFor: []string{"cp2"}},
		Member: "cp1", SourceHash: "sha256:11", PublishedHash: "sha256:22", LiveHash: "sha256:33", LiveEvidence: status.ByHash,
		WriteKeys:  map[string]string{"secrets": "aescbc/key1"},
		Steps:      []status.Step{{Kind: status.StageStep, Summary: "add aescbc/key2", Done: true}},
		Approved:   []status.Allowance{status.AllowDropKey},
		Rewrite:    &status.Rewrite{Done: 4, Total: 1204},
		Conditions: []status.Condition{{Type: status.Rewritten, Status: status.False, Reason: "StaleObjects", Message: "4 are stale", Hint: "rewrite"}},
		Premises:   []status.Premise{{Name: "Etcd", State: status.True, Message: "it renews its Lease"}},
		Rotation:   &status.Rotation{Member: "cp1", Started: at, NewKeys: []string{"aescbc/key2"}, Delivered: true},
		Schedule:   &status.Schedule{Every: "90d", Window: "* 2-4 * * SAT", Last: at, Due: at, Next: at, HeldBy: "cp2 is not InSync", Hint: "look there"},
		KeyIDs:     []status.KeyID{{Provider: "kms-v2/vault", ID: "v2", Since: at}},
		Warnings:   []string{"a warning"},
	}}
	object, err := want.configMap()
	fx.Must(t, err)
	object.Data[statusKey] = string(fx.JSONSample(t, "format1/status.json", []byte(object.Data[statusKey])))
	written, err := json.Marshal(object)
	fx.Must(t, err)

	var stored corev1.ConfigMap
	fx.Must(t, json.Unmarshal(fx.JSONSample(t, "format1/configmap.json", written), &stored))
	got, err := memberIn(stored)
	fx.Must(t, err)
	fx.Same(t, "status", got, want)

	stored.Data[statusKey] = `{"version": 2, "phase": {}}`
	_, err = memberIn(stored)
	fx.Contains(t, fmt.Sprint(err), "keyturn-status-cp1 has format 2")
}
