package readiness

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/keyturn-project/keyturn/internal/kube/apiserver"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

const (
	podsPath = "/api/v1/namespaces/kube-system/pods"
	// hashAnnotation is the kubelet's hash of the manifest that it runs.
	hashAnnotation = "kubernetes.io/config.hash"
)

// Pods returns a check that kube-system has Pods that match a label selector,
// and that all of them are Running.
func Pods(api *apiserver.Client, selector string) Check {
	probe := func(ctx context.Context) error {
		var pods corev1.PodList
		if err := api.Get(ctx, podsPath+"?labelSelector="+url.QueryEscape(selector), &pods); err != nil {
			return err
		}
		if len(pods.Items) == 0 {
			return errors.New("no Pod in kube-system matches")
		}
		var others []string
		for _, pod := range pods.Items {
			if pod.Status.Phase != corev1.PodRunning {
				others = append(others, fmt.Sprintf("%s is %s", pod.Name, pod.Status.Phase))
			}
		}
		if len(others) > 0 {
			return errors.New(strings.Join(others, ", "))
		}
		return nil
	}
	return Check{Name: "pods", Target: selector, probe: probe, next: []string{"kubectl -n kube-system describe pods -l " + text.ShellWord(selector)}}
}

// MirrorPod is the API's copy of a static Pod.
type MirrorPod struct {
	API             *apiserver.Client
	Component, Node string
}

// Name returns the name that the kubelet gives the Pod.
func (p MirrorPod) Name() string { return p.Component + "-" + strings.ToLower(p.Node) }

// ErrNoPod means that the API has no copy of a static Pod.
var ErrNoPod = errors.New("there is no Pod")

// mirrorLag is how long after a static Pod has started the kubelet may take to show it, as just after a join.
const mirrorLag = 90 * time.Second

// AwaitHash is Hash, but first waits until the mirror shows the Pod that is running. An
// earlier machine of this name may have left a stale mirror, with the very hash that the
// coming change will give. If the Node does not exist, it does not wait.
func (p MirrorPod) AwaitHash(ctx context.Context, running *corev1.Pod) (hash string, err error) {
	_ = wait.PollUntilContextTimeout(ctx, time.Second, mirrorLag, true, func(context.Context) (bool, error) {
		var mirror corev1.Pod
		mirror, err = p.get(ctx)
		hash = mirror.Annotations[hashAnnotation]
		stale := err == nil && !slices.Equal(commandLines(&mirror), commandLines(running))
		if !stale && !errors.Is(err, ErrNoPod) {
			return true, nil
		}
		return p.API.Get(ctx, "/api/v1/nodes/"+url.PathEscape(strings.ToLower(p.Node)), new(corev1.Node)) != nil, nil
	})
	return hash, err
}

func commandLines(pod *corev1.Pod) (words []string) {
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		words = slices.Concat(words, c.Command, c.Args)
	}
	return words
}

// Hash returns the hash of the manifest that the kubelet last started.
func (p MirrorPod) Hash(ctx context.Context) (string, error) {
	pod, err := p.get(ctx)
	return pod.Annotations[hashAnnotation], err
}

func (p MirrorPod) get(ctx context.Context) (pod corev1.Pod, err error) {
	err = p.API.Get(ctx, podsPath+"/"+url.PathEscape(p.Name()), &pod)
	if apiserver.Code(err) == http.StatusNotFound {
		return pod, fault.Errorf("%w kube-system/%s", ErrNoPod, p.Name()).WithHint("if the Node has another name, pass --node-name")
	}
	if err == nil && pod.Annotations[hashAnnotation] == "" {
		err = fmt.Errorf("kube-system/%s is not a static Pod: it has no %s", p.Name(), hashAnnotation)
	}
	return pod, err
}

// Restarted returns a check that the Pod's hash is no longer previous. The API
// server being down, or the Pod being gone, is part of a restart.
func (p MirrorPod) Restarted(previous string) Check {
	probe := func(ctx context.Context) error {
		hash, err := p.Hash(ctx)
		if err == nil && hash == previous {
			return fmt.Errorf("its hash is still %s: the kubelet has not taken up a changed manifest", hash)
		}
		return err
	}
	return Check{Name: "restart", Target: "kube-system/" + p.Name(), probe: probe, next: inspect(p.Component)}
}

// Gone returns a check that the kubelet has stopped the Pod.
func (p MirrorPod) Gone() Check {
	probe := func(ctx context.Context) error {
		switch _, err := p.Hash(ctx); {
		case errors.Is(err, ErrNoPod):
			return nil
		case err != nil:
			return err
		}
		return errors.New("it is still there")
	}
	return Check{Name: "removal", Target: "kube-system/" + p.Name(), probe: probe, next: inspect(p.Component)}
}
