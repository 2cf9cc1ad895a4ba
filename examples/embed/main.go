// Command embed is a small server that keeps Secrets in etcd through
// k8s.io/apiserver's storage layer, encrypted by a reloader.
//
//	go run ./examples/embed --etcd-servers=http://127.0.0.1:2379 --demo
//	go run ./examples/embed --etcd-servers=http://127.0.0.1:2379 --config=encryption.yaml
//
// The first rotates a key under load and exits. The second serves GET and PUT
// on /secrets/NAME, with no authentication, while you edit the file.
package main

import (
	"context"
	"flag"
	"log"
	"net"
	"os"
	"os/signal"
	"strings"
	"syscall"
)

func main() {
	etcdServers := flag.String("etcd-servers", "http://127.0.0.1:2379", "comma-separated etcd endpoints")
	config := flag.String("config", "", "EncryptionConfiguration to follow")
	listen := flag.String("listen", "127.0.0.1:8080", "address to serve on")
	runDemo := flag.Bool("demo", false, "rotate a throwaway key under load, and exit")
	flag.Parse()
	if *runDemo == (*config != "") {
		log.Print("give either --config or --demo")
		os.Exit(2)
	}

	listener, err := net.Listen("tcp", *listen)
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	endpoints := strings.Split(*etcdServers, ",")
	if *runDemo {
		err = demo(ctx, os.Stdout, listener, endpoints)
	} else {
		err = serve(ctx, listener, endpoints, "/keyturn-example", *config, nil)
	}
	stop()
	if err != nil {
		log.Fatal(err)
	}
}
