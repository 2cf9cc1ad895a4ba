package install_test

import (
	"context"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

// runtime answers for images as CRI-O would on a machine with no network.
// test/machines has a real containerd.
type runtime struct {
	cri.UnimplementedRuntimeServiceServer
	cri.UnimplementedImageServiceServer
	socket   string
	imported atomic.Bool
}

func startRuntime(t *testing.T, socket string) *runtime {
	listener, err := net.Listen("unix", socket)
	fx.Must(t, err)
	r, server := &runtime{socket: socket}, grpc.NewServer()
	cri.RegisterRuntimeServiceServer(server, r)
	cri.RegisterImageServiceServer(server, r)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return r
}

func (*runtime) Version(context.Context, *cri.VersionRequest) (*cri.VersionResponse, error) {
	return &cri.VersionResponse{RuntimeName: "cri-o"}, nil
}

func (r *runtime) ImageStatus(_ context.Context, request *cri.ImageStatusRequest) (*cri.ImageStatusResponse, error) {
	if r.imported.Load() && strings.HasPrefix(request.Image.Image, "localhost/keyturn:") {
		return &cri.ImageStatusResponse{Image: &cri.Image{}}, nil
	}
	return &cri.ImageStatusResponse{}, nil
}

func (*runtime) PullImage(context.Context, *cri.PullImageRequest) (*cri.PullImageResponse, error) {
	return nil, status.Error(codes.Unknown, "no such registry")
}
