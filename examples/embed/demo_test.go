package main

import (
	"bytes"
	"net"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keyturn-project/keyturn/internal/testenv"
)

func TestDemoLeavesEverythingUnderTheNewKey(t *testing.T) {
	etcd := testenv.StartEtcd(t, testenv.EtcdOptions{})
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	if err := demo(t.Context(), t.Output(), listener, etcd.Endpoints); err != nil {
		t.Fatal(err)
	}

	stored, err := etcd.Client.Get(t.Context(), "/keyturn-example-", clientv3.WithPrefix())
	if err != nil {
		t.Fatal(err)
	}
	if want := demoSecrets + demoClients; len(stored.Kvs) != want {
		t.Errorf("etcd holds %d Secrets, want %d", len(stored.Kvs), want)
	}
	for _, kv := range stored.Kvs {
		if !bytes.HasPrefix(kv.Value, []byte("k8s:enc:aesgcm:v1:key2:")) {
			t.Errorf("%s is stored as %.30q", kv.Key, kv.Value)
		}
	}
}
