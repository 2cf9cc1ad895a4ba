package kine

import (
	"bytes"
	"net/http"
	"os"
	"regexp"
	"slices"
	"testing"

	"github.com/ncruces/go-sqlite3"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

func TestScrubByHand(t *testing.T) {
	t.Parallel()
	store := testenv.StartEtcd(t, testenv.EtcdOptions{Kine: true})
	store.LoadSecrets(testenv.Secrets{Count: 3, Size: 20_000}) // with no managedFields
	config := testenv.WriteFile(t, "config.yaml", fx.File(fx.Identity))
	api := testenv.StartAPIServer(t, testenv.APIServerOptions{Etcd: store, EncryptionConfig: config})
	const (
		secrets     = "/api/v1/namespaces/default/secrets"
		deployments = "/apis/apps/v1/namespaces/default/deployments"
		widgets     = "/apis/shop.example/v1/widgets"
		policies    = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolic"
	)
	api.MustDo(http.MethodPost, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", `{"metadata": {"name": "widgets.shop.example"},
		"spec": {"group": "shop.example", "scope": "Cluster", "names": {"plural": "widgets", "kind": "Widget"}, "versions": [{"name": "v1",
		"served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}}]}}`)
	testenv.Eventually(t, func() error {
		_, err := api.Do(http.MethodPost, widgets, `{"apiVersion": "shop.example/v1", "kind": "Widget", "metadata": {"name": "w"}, "note": "`+value+`"}`)
		return err
	})
	api.MustDo(http.MethodPost, secrets, `{"metadata": {"name": "fixed"}, "immutable": true, "stringData": {"value": "`+value+`"}}`)
	fx.Must(t, api.PutSecret("default", "deleted", value))
	api.MustDo(http.MethodDelete, secrets+"/deleted", "")
	api.MustDo(http.MethodPost, deployments, `{"metadata": {"name": "d", "annotations": {"note": "`+value+`"}}, "spec": {"selector": {"matchLabels": {"a": "b"}},
		"template": {"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "c", "image": "i"}]}}}}`)

	providers := []string{fx.Static("aescbc", "first"), fx.Identity}
	source := fx.File(providers...) + fx.Block("deployments.apps", providers...) + fx.Block("widgets.shop.example", providers...)
	fx.Must(t, os.WriteFile(config, []byte(source), 0o600))
	api.Restart()
	run := func(exit int, args ...string) string {
		t.Helper()
		return expect(t, exit, slices.Concat(args, api.Flags(), []string{"--state-dir", t.TempDir()})...)
	}
	run(0, "rewrite", "--config", config)
	before := objects(t, api, secrets, deployments, widgets)
	fx.Contains(t, run(1, "report", "--config", config), "fail     NoPlaintext")
	fx.Contains(t, run(0, "scrub"), "On kine", "free pages", "Nothing was changed")
	fx.Contains(t, expect(t, 1, append(store.Flags(), "scrub", "--apply")...), "--kubeconfig")

	// An object that takes no write keeps the scrub from passing, and is named.
	api.MustDo(http.MethodPost, policies+"ies", `{"metadata": {"name": "frozen"}, "spec": {"validations": [{"expression": "false"}], "matchConstraints":
		{"resourceRules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["secrets"], "resourceNames": ["fixed"]}]}}}`)
	api.MustDo(http.MethodPost, policies+"ybindings", `{"metadata": {"name": "frozen"}, "spec": {"policyName": "frozen", "validationActions": ["Deny"]}}`)
	api.Restart()
	fx.Contains(t, run(1, "scrub", "--apply"), "/registry/secrets/default/fixed", "frozen")
	fx.Contains(t, run(1, "report", "--config", config), "fail     NoPlaintext")
	api.MustDo(http.MethodDelete, policies+"ybindings/frozen", "")
	api.Restart()

	// This is what a scrub leaves if it is killed between an object's two writes.
	const record = "/keyturn/records/registry#scrub"
	store.Put(record, bytes.Replace(store.Get(record), []byte("{"), []byte(`{"renewing":true,`), 1))
	marked := bytes.Replace(api.MustDo(http.MethodGet, deployments+"/d", ""), []byte(`"managedFields":[`), []byte(`"managedFields":[{"manager":"keyturn-scrub",
		"operation":"Apply","apiVersion":"apps/v1","fieldsType":"FieldsV1","fieldsV1":{"f:metadata":{"f:annotations":{"f:keyturn-scrub":{}}}}},`), 1)
	fx.Contains(t, string(api.MustDo(http.MethodPut, deployments+"/d", string(marked))), "keyturn-scrub")

	renewed := string(api.MustDo(http.MethodGet, widgets+"/w", ""))
	run(0, "scrub", "--apply")
	fx.Equal(t, "an object that the failed scrub had renewed", string(api.MustDo(http.MethodGet, widgets+"/w", "")), renewed)
	wantNoRowWith(t, store, value)
	wantNoRowWith(t, store, "xxxxxxxxxxxxxxxx")
	fx.Equal(t, "the objects", objects(t, api, secrets, deployments, widgets), before)
	report, _, _ := testenv.Run(t, append(api.Flags(), "report", "--config", config, "--state-dir", t.TempDir())...)
	fx.Contains(t, report, "pass     NoPlaintext")

	// The files have the old values until kine has started again.
	api.Kill()
	for _, inFiles := range []bool{true, false} {
		store.Kill()
		path, files := copyDatabase(t, store)
		fx.Equal(t, "whether the files have the value", bytes.Contains(slices.Concat(files["state.db"], files["state.db-wal"]), []byte(value)), inFiles)
		stdout, _, exit := testenv.Run(t, "scan", "--snapshot", path, "--config", config, "--residue")
		fx.Equal(t, "whether the scan finds residue, in "+stdout, exit != 0, inFiles)
		store.Start()
		store.Stop()
		store.Start()
	}
}

// kine's compaction passes over a deletion at the very revision that it ends on, and so does the next.
func TestTheManualClearsADeletionThatCompactionMisses(t *testing.T) {
	t.Parallel()
	store := testenv.StartEtcd(t, testenv.EtcdOptions{Kine: true, Flags: []string{"--compact-min-retain=0"}})
	store.LoadSecrets(testenv.Secrets{Count: 2, Size: 50})
	const stored = "xxxxxxxxxxxxxxxx"
	store.DeletePrefix("/registry/secrets/default/" + testenv.SecretName(0))
	now, err := store.Client.Get(t.Context(), "/", clientv3.WithCountOnly())
	fx.Must(t, err)
	store.DeletePrefix("/registry/secrets/")
	_, err = store.Client.Compact(t.Context(), now.Header.Revision)
	fx.Must(t, err)
	store.Put("/registry/namespaces/default", []byte("{}"))
	store.Compact()
	store.Kill()
	fx.Equal(t, "rows that are left", len(rowsWith(t, store, stored)), 1)
	path, _ := copyDatabase(t, store)
	fx.Contains(t, expect(t, 1, "scan", "--snapshot", path, "--config", testenv.WriteFile(t, "config.yaml", aescbc("first")), "--residue"), "Residue:")

	manual, err := os.ReadFile("../../docs/leak.md")
	fx.Must(t, err)
	conn, err := sqlite3.Open(store.SQLite())
	fx.Must(t, err)
	fx.Must(t, conn.Exec(string(regexp.MustCompile(`DELETE FROM kine[^;]*`).Find(manual))))
	fx.Must(t, conn.Close())
	store.Start()
	wantNoRowWith(t, store, stored)
}
