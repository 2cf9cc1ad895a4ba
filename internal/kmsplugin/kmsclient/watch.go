package kmsclient

import (
	"context"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/connectivity"

	"github.com/keyturn-project/keyturn/internal/config"
)

// Watch signals on changed, without blocking, whenever the plugin goes away or
// comes back, until ctx ends. It holds a connection open and makes no call, so
// it costs the KMS nothing. It signals nothing for an entry that Dial refuses.
func Watch(ctx context.Context, entry config.Entry, changed chan<- struct{}) {
	client, err := Dial(entry)
	if err != nil {
		return
	}
	everySecond := backoff.Config{BaseDelay: time.Second, Multiplier: 1, MaxDelay: time.Second}
	cc, err := client.newConn(ctx, grpc.WithConnectParams(grpc.ConnectParams{Backoff: everySecond, MinConnectTimeout: time.Minute}))
	if err != nil {
		return
	}
	defer func() { _ = cc.Close() }()

	// The plugin is taken to be there at first, so the first connection is no
	// news. A restart can be too quick to show in any state but the count.
	away, connections := false, int64(1)
	for {
		state := cc.GetState()
		wasAway, hadConnected := away, connections
		switch state {
		case connectivity.Idle:
			cc.Connect()
		case connectivity.TransientFailure:
			away = true
		case connectivity.Ready:
			away, connections = false, client.Connections()
		}
		if away != wasAway || connections != hadConnected {
			select {
			case changed <- struct{}{}:
			default:
			}
		}
		if !cc.WaitForStateChange(ctx, state) {
			return
		}
	}
}
