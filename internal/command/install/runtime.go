package install

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/util/wait"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

const (
	runtimeTimeout = 30 * time.Second
	importLag      = 15 * time.Second
)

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
	return fault.Errorf("the image %s is not on this machine, and is never pulled", image).
		WithHint("pass the release's tarball with --image-file, or import it: %s", text.ShellLine(r.importCommand(image, "TARBALL")...))
}

// Import gives the runtime an image from a release's tarball, unless it has it.
// The CRI has no call for that, so it takes the runtime's own tool.
func (r *Runtime) Import(ctx context.Context, image, tarball string) error {
	if found, err := r.find(ctx, image); err != nil || found != nil {
		return err
	}
	tarball, err := filepath.Abs(tarball) // a name such as "-" would mean something else to the tool
	if err != nil {
		return err
	}
	command := r.importCommand(image, tarball)
	if out, err := exec.CommandContext(ctx, command[0], command[1:]...).CombinedOutput(); err != nil {
		return fault.Errorf("cannot import keyturn's image: %s: %w %s", text.ShellLine(command...), err, text.Safe(string(bytes.TrimSpace(out))))
	}
	// containerd's CRI learns of an import by an event, a moment later.
	err = wait.PollUntilContextTimeout(ctx, 200*time.Millisecond, importLag, true, func(context.Context) (bool, error) {
		found, err := r.find(ctx, image)
		return found != nil, err
	})
	if wait.Interrupted(err) {
		return fault.Errorf("%s does not hold the image %s", tarball, image).WithHint("use the tarball of the same release as this binary")
	}
	return err
}

// PullOrPin pulls an image that is missing, and pins an imported one so that the kubelet
// does not delete it. It returns a warning if the operator has to do the pinning.
func (r *Runtime) PullOrPin(ctx context.Context, image string) (warning string, err error) {
	found, err := r.find(ctx, image)
	if err != nil {
		return "", err
	}
	if found == nil {
		if _, err := cri.NewImageServiceClient(r.conn).PullImage(ctx, &cri.PullImageRequest{Image: &cri.ImageSpec{Image: image}}); err != nil {
			return "", fault.Errorf("the image %s is not on this machine, and cannot be pulled: %s", image, text.Safe(status.Convert(err).Message())).
				WithHint("if the registry wants credentials: crictl pull --username USER %s", text.ShellWord(image))
		}
		return "", nil
	}
	if found.Pinned || !isImported(image) { // the kubelet can pull any other image again
		return "", nil
	}
	const risk = "The kubelet may delete %s while no container uses it, and cannot get it back. "
	switch r.name {
	case "containerd":
		// The CRI has no call that pins.
		label := r.ctr("images", "label", image, "io.cri-containerd.pinned=pinned")
		if out, err := exec.CommandContext(ctx, label[0], label[1:]...).CombinedOutput(); err != nil {
			return fmt.Sprintf(risk+"Pinning it failed: %s: %v %s", image, text.ShellLine(label...), err, bytes.TrimSpace(out)), nil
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

func (r *Runtime) importCommand(image, tarball string) []string {
	switch r.name {
	case "cri-o":
		return []string{"skopeo", "copy", "oci-archive:" + tarball, "containers-storage:" + image}
	case "docker":
		return []string{"docker", "load", "--input", tarball}
	}
	return r.ctr("images", "import", tarball)
}

func (r *Runtime) ctr(args ...string) []string {
	return append([]string{"ctr", "--address", r.socket, "--namespace", "k8s.io"}, args...)
}
