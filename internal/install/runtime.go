package install

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keyturn-project/keyturn/internal/fault"
	"github.com/keyturn-project/keyturn/internal/text"
)

const runtimeTimeout = 30 * time.Second

// criSockets are where runtimes listen. containerd's comes last, because Docker
// brings one along that the kubelet may not use.
var criSockets = []string{"/run/crio/crio.sock", "/run/cri-dockerd.sock", "/run/containerd/containerd.sock"}

// FindRuntime returns the socket of this machine's container runtime, or "".
func FindRuntime() string {
	for _, socket := range criSockets {
		if _, err := os.Stat(socket); err == nil {
			return socket
		}
	}
	return ""
}

// Runtime is the container runtime that the kubelet uses.
type Runtime struct {
	socket string
	conn   *grpc.ClientConn
	// name is what the runtime calls itself.
	name string
}

// DialRuntime connects to the runtime at a CRI socket.
func DialRuntime(ctx context.Context, socket string) (*Runtime, error) {
	conn, err := grpc.NewClient("unix:"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return nil, err
	}
	r := &Runtime{socket: socket, conn: conn}
	ctx, cancel := context.WithTimeout(ctx, runtimeTimeout)
	defer cancel()
	version, err := cri.NewRuntimeServiceClient(conn).Version(ctx, &cri.VersionRequest{})
	if err != nil {
		r.Close()
		return nil, r.unanswered(err)
	}
	r.name = version.RuntimeName
	return r, nil
}

// Close ends the connection.
func (r *Runtime) Close() { _ = r.conn.Close() }

func (r *Runtime) unanswered(err error) error {
	return fault.Unknown(fault.Errorf("cannot ask the container runtime at %s for keyturn's image: %s", r.socket, text.Safe(status.Convert(err).Message())).
		WithHint(`name the kubelet's runtime with --cri-socket, or pass --cri-socket="" to go on unchecked`))
}

// Check fails if the kubelet could not get an image. A Pod that lacks one is
// never Running, and kubeadm rolls back an upgrade that waits for it.
func (r *Runtime) Check(ctx context.Context, image string) error {
	found, err := r.find(ctx, image)
	if err != nil || found != nil || !isImported(image) {
		return err
	}
	return fault.Errorf("the image %s is not on this machine, and is never pulled", image).WithHint("import it: %s", r.importCommand(image))
}

// Secure pulls an image if it must, and keeps the kubelet from collecting it. It
// returns a warning if the operator has to do that.
func (r *Runtime) Secure(ctx context.Context, image string) (warning string, err error) {
	found, err := r.find(ctx, image)
	if err != nil {
		return "", err
	}
	if found == nil {
		if _, err := cri.NewImageServiceClient(r.conn).PullImage(ctx, &cri.PullImageRequest{Image: &cri.ImageSpec{Image: image}}); err != nil {
			return "", fault.Errorf("the image %s is not on this machine, and cannot be pulled: %s", image, text.Safe(status.Convert(err).Message())).
				WithHint("if the registry wants credentials: crictl pull --creds USER:PASSWORD %s", text.ShellWord(image))
		}
		return "", nil
	}
	if found.Pinned || !isImported(image) { // the kubelet can pull that one again
		return "", nil
	}
	const risk = "The kubelet may delete %s while no container uses it, and cannot get it back. "
	switch r.name {
	case "containerd":
		// The CRI has no call that pins.
		label := exec.CommandContext(ctx, "ctr", "--address", r.socket, "--namespace", "k8s.io", "images", "label", image, "io.cri-containerd.pinned=pinned")
		if out, err := label.CombinedOutput(); err != nil {
			return fmt.Sprintf(risk+"Pinning it failed: %s: %v %s", image, shellWords(label.Args), err, bytes.TrimSpace(out)), nil
		}
		return "", nil
	case "cri-o":
		// A file of keyturn's would replace the operator's own list.
		return fmt.Sprintf(risk+"Add \"%s:*\" to pinned_images under [crio.image] in CRI-O's configuration, and run: systemctl reload crio", image, localRepository), nil
	}
	return fmt.Sprintf(risk+"Keep the tarball, or put the image in a registry and pass --image.", image), nil
}

func (r *Runtime) find(ctx context.Context, image string) (*cri.Image, error) {
	ctx, cancel := context.WithTimeout(ctx, runtimeTimeout)
	defer cancel()
	answer, err := cri.NewImageServiceClient(r.conn).ImageStatus(ctx, &cri.ImageStatusRequest{Image: &cri.ImageSpec{Image: image}})
	if err != nil {
		return nil, r.unanswered(err)
	}
	return answer.Image, nil
}

func (r *Runtime) importCommand(image string) string {
	const tarball = "keyturn_*_image.tar"
	switch r.name {
	case "cri-o":
		return `skopeo copy "oci-archive:$(echo ` + tarball + `)" containers-storage:` + image
	case "docker":
		return "docker load --input " + tarball
	}
	return "ctr --namespace k8s.io images import " + tarball
}
