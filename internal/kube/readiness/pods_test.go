package readiness

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/keyturn-project/keyturn/internal/kube/connect"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

func TestAnOldMachinesMirrorPodWithTheNewHash(t *testing.T) {
	server := testenv.StartAPIServer(t, testenv.APIServerOptions{})
	api, err := connect.APIServer(nil, server.Kubeconfig, "")
	fx.Must(t, err)
	defer api.Close()
	const pod = `{metadata: {name: keyturn-cp2, annotations: {kubernetes.io/config.hash: same, kubernetes.io/config.mirror: same}},
  spec: {nodeName: cp2, containers: [{name: keyturn, image: keyturn}]},
  status: {containerStatuses: [{name: keyturn, state: {running: {startedAt: %q}}}]}}`
	startedAt := func(when time.Time) string { return "# YAML\n" + fmt.Sprintf(pod, when.UTC().Format(time.RFC3339)) }
	now := time.Now()
	testenv.Eventually(t, func() error { _, err := server.Do(http.MethodPost, podsPath, startedAt(now)); return err })
	check := MirrorPod{API: api, Component: "keyturn", Node: "cp2"}.Replaced("same", now)
	for offset, replaced := range map[time.Duration]bool{-time.Hour: false, 2 * time.Second: true} {
		server.MustDo(http.MethodPut, podsPath+"/keyturn-cp2/status", startedAt(now.Add(offset)))
		fx.Equal(t, fmt.Sprint("replaced, if it started at ", offset), check.probe(t.Context()) == nil, replaced)
	}
}
