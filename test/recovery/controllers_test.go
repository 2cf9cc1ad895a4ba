package recovery

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

// startControllers gives a server a kube-controller-manager, which listens nowhere.
func startControllers(t *testing.T, api *testenv.APIServer) *testenv.Process {
	const keyFlag = "--service-account-signing-key-file="
	key := api.Args[slices.IndexFunc(api.Args, func(arg string) bool { return strings.HasPrefix(arg, keyFlag) })]
	return testenv.Start(t, testenv.KubeTool(t, "kube-controller-manager", testenv.Kubernetes()), "--kubeconfig="+api.Kubeconfig, "--secure-port=0", "--leader-elect=false",
		"--service-account-private-key-file="+strings.TrimPrefix(key, keyFlag), "--flex-volume-plugin-dir="+t.TempDir(),
		"--pvclaimbinder-sync-period=1s", "--kube-api-qps=500", "--kube-api-burst=500", "--controller-start-interval=0s")
}

// await waits until the object at path, as JSON, has each of parts.
func await(t *testing.T, api *testenv.APIServer, path string, parts ...string) {
	t.Helper()
	testenv.Eventually(t, func() error {
		body, err := api.Do(http.MethodGet, path, "")
		if err != nil {
			t.Fatalf("%s: %v", path, err)
		}
		for _, part := range parts {
			if !strings.Contains(string(body), part) {
				return fmt.Errorf("no %s in %s", part, body)
			}
		}
		return nil
	})
}

func TestControllersDestroyNothingThatComesBack(t *testing.T) {
	t.Parallel()
	// The controller deletes a hostPath volume only if it is below /tmp.
	volume, err := os.MkdirTemp("/tmp", "volume")
	fx.Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(volume) })
	data := filepath.Join(volume, "data")
	fx.Must(t, os.WriteFile(data, []byte("precious"), 0o600))

	const core, job = "/api/v1/namespaces/default/", "/apis/batch/v1/namespaces/default/jobs/migrate"
	old := testenv.StartAPIServer(t, testenv.APIServerOptions{})
	controllers := startControllers(t, old)
	kubectl(t, old, fmt.Sprintf(`
apiVersion: v1
kind: Node
metadata: {name: old-node}
---
{apiVersion: v1, kind: PersistentVolume, metadata: {name: disk}, spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce],
  persistentVolumeReclaimPolicy: Delete, hostPath: {path: %q}}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: db}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: robot}}
---
{apiVersion: v1, kind: Secret, type: kubernetes.io/service-account-token, metadata: {name: robot, annotations: {kubernetes.io/service-account.name: robot}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: lone}, spec: {nodeName: old-node, containers: [{name: c, image: i}]}}
---
{apiVersion: batch/v1, kind: Job, metadata: {name: migrate}, spec: {completions: 0, template: {spec: {restartPolicy: Never, containers: [{name: c, image: i}]}}}}
`, volume), "create", "-f", "-")
	await(t, old, core+"persistentvolumeclaims/db", `"phase":"Bound"`)
	await(t, old, core+"secrets/robot", "service-account.uid")
	await(t, old, job, `"type":"Complete"`)
	owner := kubectl(t, old, "", "get", "serviceaccount/robot", "-o", "jsonpath={.metadata.uid}")
	old.MustDo(http.MethodPost, core+"configmaps", fmt.Sprintf(`metadata: {name: owned, ownerReferences: [{apiVersion: v1, kind: ServiceAccount, name: robot, uid: %q}]}`, owner))
	backup := "--snapshot=" + snapshot(t, old.Etcd)
	controllers.Kill()
	old.Kill()

	fresh := testenv.StartAPIServer(t, testenv.APIServerOptions{})
	var documents []string
	for _, selection := range []string{
		"persistentvolumes", "persistentvolumeclaims", "serviceaccounts/default/robot", "secrets/default", "configmaps/default/owned", "pods", "jobs.batch",
	} {
		stdout, _ := keyturn(t, 0, "extract", selection, backup)
		documents = append(documents, stdout)
	}
	kubectl(t, fresh, strings.Join(documents, "---\n"), "create", "-f", "-")
	// These two show when the token controller and the garbage collector have looked.
	fresh.MustDo(http.MethodPost, core+"secrets",
		"type: kubernetes.io/service-account-token\nmetadata: {name: stale, annotations: {kubernetes.io/service-account.name: robot, kubernetes.io/service-account.uid: old}}")
	fresh.MustDo(http.MethodPost, core+"configmaps", `metadata: {name: stale, ownerReferences: [{apiVersion: v1, kind: ServiceAccount, name: robot, uid: old}]}`)
	startControllers(t, fresh)
	testenv.Eventually(t, func() error {
		if left := kubectl(t, fresh, "", "get", "secret/stale", "configmap/stale", "--ignore-not-found"); left != "" {
			return fmt.Errorf("not deleted yet: %s", left)
		}
		return nil
	})

	await(t, fresh, "/api/v1/persistentvolumes/disk", `"phase":"Bound"`)
	await(t, fresh, core+"persistentvolumeclaims/db", `"phase":"Bound"`, `"volumeName":"disk"`)
	_, err = os.Stat(data)
	fx.Must(t, err)
	await(t, fresh, core+"secrets/robot", `"token":`)
	await(t, fresh, core+"configmaps/owned")
	await(t, fresh, job, `"suspend":true`)
	fx.Equal(t, "the Pod's node", kubectl(t, fresh, "", "get", "pod/lone", "-o", "jsonpath={.spec.nodeName}"), "")
}
