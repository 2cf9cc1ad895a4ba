package etcd

import (
	"context"
	"fmt"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
)

// explainTimeout keeps the reason that a call found no connection, such as a
// refusal or an untrusted certificate. The etcd client would otherwise reduce
// it to "context deadline exceeded".
func explainTimeout(ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	err := invoke(ctx, method, req, reply, conn, opts...)
	if err == nil || ctx.Err() == nil {
		return err
	}
	if _, cause, ok := strings.Cut(status.Convert(err).Message(), "latest balancer error: "); ok {
		return fmt.Errorf("%w: %s", ctx.Err(), cause)
	}
	return err
}
