package kubeadm

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keyturn-project/keyturn/internal/kube/apiserver"
	"github.com/keyturn-project/keyturn/internal/kube/staticpod"
)

// ConfigMap is the one in kube-system that holds the ClusterConfiguration.
const ConfigMap = "kubeadm-config"

const (
	configMapPath = "/api/v1/namespaces/kube-system/configmaps/" + ConfigMap
	mirrorsPath   = "/api/v1/namespaces/kube-system/pods?labelSelector=component%3Dkube-apiserver"
	documentKey   = "ClusterConfiguration"
)

// ErrNoDocument means that the cluster has no ClusterConfiguration which can be edited.
var ErrNoDocument = errors.New("cannot use the ClusterConfiguration in kube-system/" + ConfigMap)

// Edit is a change of the cluster's ClusterConfiguration.
type Edit struct {
	// Before and After are equal if it has the settings already.
	Before, After string

	resourceVersion string
}

// Edit reads the ClusterConfiguration, and returns what would record the settings.
func (s Settings) Edit(ctx context.Context, api *apiserver.Client) (Edit, error) {
	var stored corev1.ConfigMap
	err := api.Get(ctx, configMapPath, &stored)
	if apiserver.Code(err) == http.StatusNotFound {
		return Edit{}, fmt.Errorf("%w: there is no such ConfigMap", ErrNoDocument)
	}
	if err != nil {
		return Edit{}, err
	}
	e := Edit{Before: stored.Data[documentKey], resourceVersion: stored.ResourceVersion}
	if e.After, err = s.AddTo(e.Before); err != nil {
		return Edit{}, fmt.Errorf("%w: %w", ErrNoDocument, err)
	}
	return e, nil
}

// Apply stores the edit, unless the ConfigMap has changed since it was read.
func (e Edit) Apply(ctx context.Context, api *apiserver.Client) error {
	patch, err := json.Marshal(corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{ResourceVersion: e.resourceVersion},
		Data:       map[string]string{documentKey: e.After},
	})
	if err != nil {
		return err
	}
	_, err = api.Bytes(ctx, apiserver.Request{
		Method: http.MethodPatch, Path: configMapPath, ContentType: "application/merge-patch+json", Body: patch,
	})
	return err
}

// Lacking returns the other control-plane Nodes whose API servers, as their
// mirror Pods show, lack the settings. Such a machine may not have the config,
// and then its server would not start with them.
func (s Settings) Lacking(ctx context.Context, api *apiserver.Client, node string, server *staticpod.Manifest) ([]string, error) {
	var nodes metav1.PartialObjectMetadataList
	if err := api.Get(ctx, "/api/v1/nodes?labelSelector=node-role.kubernetes.io%2Fcontrol-plane", &nodes); err != nil {
		return nil, err
	}
	var pods corev1.PodList
	if err := api.Get(ctx, mirrorsPath, &pods); err != nil {
		return nil, err
	}
	own := ownNode(pods.Items, node, server)
	var lacking []string
	for _, n := range nodes.Items {
		has := slices.ContainsFunc(pods.Items, func(pod corev1.Pod) bool {
			return pod.Spec.NodeName == n.Name && s.In(staticpod.FromPod(pod.Name, &pod))
		})
		if n.Name != own && !has {
			lacking = append(lacking, n.Name)
		}
	}
	return lacking, nil
}

// Encrypting returns the other Nodes whose API servers, as their mirror Pods show, have an encryption config.
func Encrypting(ctx context.Context, api *apiserver.Client, node string, server *staticpod.Manifest) (nodes []string, err error) {
	var pods corev1.PodList
	if err := api.Get(ctx, mirrorsPath, &pods); err != nil {
		return nil, err
	}
	own := ownNode(pods.Items, node, server)
	for _, pod := range pods.Items {
		if path, _ := staticpod.FromPod(pod.Name, &pod).Flag(ConfigFlag); path != "" && pod.Spec.NodeName != own {
			nodes = append(nodes, pod.Spec.NodeName)
		}
	}
	return nodes, nil
}

// ownNode returns this machine's Node. Cloud providers often give it another
// name than the host's, and then its API server's address tells.
func ownNode(mirrors []corev1.Pod, name string, server *staticpod.Manifest) string {
	name = strings.ToLower(name)
	var sameAddress []string
	for _, pod := range mirrors {
		if pod.Spec.NodeName == name {
			return name
		}
		if Rendered(server) && pod.Annotations[endpointAnnotation] == server.Pod.Annotations[endpointAnnotation] {
			sameAddress = append(sameAddress, pod.Spec.NodeName)
		}
	}
	if len(sameAddress) == 1 {
		return sameAddress[0]
	}
	return name
}
