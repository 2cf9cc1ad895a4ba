package kms

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/kms/kmstest"
)

const manifest = `apiVersion: v1
kind: Pod
metadata: {name: kube-apiserver}
spec:
  containers:
  - name: kube-apiserver
    command: [kube-apiserver, "--etcd-servers=%s"]
    volumeMounts: [{name: kms, mountPath: %q}]
  volumes: [{name: kms, hostPath: {path: %q}}]
`

func TestCommandsFindASocketThroughTheManifestsMounts(t *testing.T) {
	t.Parallel()
	inPod := &kmstest.Config{}
	source := fx.File(vault(plug(t, inPod)))
	m := running(t, testenv.APIServerOptions{}, source)
	m.Daemon.Stop()

	// The server keeps its connection, and from here on the socket is only where the machine has it.
	podDir, hostDir := filepath.Dir(inPod.Socket), testenv.SocketDir(t)
	fx.Must(t, os.Rename(inPod.Socket, filepath.Join(hostDir, "kms.sock")))
	path := testenv.WriteFile(t, "kube-apiserver.yaml", fmt.Sprintf(manifest, strings.Join(m.API.Etcd.Endpoints, ","), podDir, hostDir))

	for _, args := range [][]string{
		{"scan", "--config", m.Published},
		{"check", m.Published, "--current", m.Published},
		{"rewrite", "--config", m.Published, "--kubeconfig", m.API.Kubeconfig, "--apiserver-url", m.API.URL},
	} {
		fx.Contains(t, m.Expect(3, append(args, m.API.Etcd.Flags()...)...), "cannot reach the plugin")
		m.Expect(0, append(args, "--apiserver-manifest", path)...)
	}
}
