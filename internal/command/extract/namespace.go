package extract

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/keyturn-project/keyturn/internal/config/resource"
)

// These stand in creationOrder for the resources that it does not name.
const (
	otherBuiltins = "*"
	customs       = "*.*"
)

// creationOrder puts what a Pod needs, and the policies that confine it, before
// anything that starts one. A LimitRange would change the Pods that come after
// it, and a new ResourceQuota refuses objects until it has counted them.
var creationOrder = []string{
	"namespaces", "serviceaccounts", "secrets", "configmaps", "roles.rbac.authorization.k8s.io", "rolebindings.rbac.authorization.k8s.io",
	"networkpolicies.networking.k8s.io", "persistentvolumes", "persistentvolumeclaims", "services", otherBuiltins, "pods", "limitranges",
	"replicationcontrollers", "replicasets.apps", "deployments.apps", "statefulsets.apps", "daemonsets.apps", "jobs.batch", "cronjobs.batch",
	"horizontalpodautoscalers.autoscaling", customs, "resourcequotas",
}

// partsOfNamespace returns what to read for a namespace that has objects of these resources.
func partsOfNamespace(namespace string, counts map[string]int) (parts []Selection) {
	for name := range maps.Keys(counts) {
		parts = append(parts, Selection{name, namespace})
		if name == "persistentvolumeclaims" { // a claim waits for ever without its volume
			parts = append(parts, Selection{Resource: "persistentvolumes"})
		}
	}
	rank := func(name string) int {
		if i := slices.Index(creationOrder, name); i >= 0 {
			return i
		}
		if resource.IsBuiltin(name) {
			return slices.Index(creationOrder, otherBuiltins)
		}
		return slices.Index(creationOrder, customs)
	}
	slices.SortFunc(parts, func(a, b Selection) int {
		return cmp.Or(rank(a.Resource)-rank(b.Resource), strings.Compare(a.Resource, b.Resource))
	})
	return parts
}

// namespaceFilter picks what is worth creating again, from a namespace's objects in creationOrder.
type namespaceFilter struct {
	namespace string
	// selecting has the Services whose Endpoints a controller writes.
	selecting map[string]bool
}

// hasVolume reports whether a PersistentVolume belongs to a claim of the namespace.
// One that was released does so only for someone who is after deleted claims.
func (f *namespaceFilter) hasVolume(volume *unstructured.Unstructured, released bool) bool {
	namespace, _, _ := unstructured.NestedString(volume.Object, "spec", "claimRef", "namespace")
	phase, _, _ := unstructured.NestedString(volume.Object, "status", "phase")
	return namespace == f.namespace && (phase != "Released" || released)
}

// alwaysDerived are the resources that are left out whole. One that cannot be read is no failure.
var alwaysDerived = []string{
	"events", "leases.coordination.k8s.io", "leasecandidates.coordination.k8s.io",
	"podcertificaterequests.certificates.k8s.io", "csistoragecapacities.storage.k8s.io",
}

// isDerived reports whether a cluster makes such an object by itself, or has no use for an old one.
func (f *namespaceFilter) isDerived(name string, object *unstructured.Unstructured) bool {
	controlled := metav1.GetControllerOf(object) != nil
	switch name {
	case "replicasets.apps", "controllerrevisions.apps", "endpointslices.discovery.k8s.io", "resourceclaims.resource.k8s.io", "jobs.batch":
		return controlled
	case "pods":
		phase, _, _ := unstructured.NestedString(object.Object, "status", "phase")
		return controlled || phase == "Succeeded" || phase == "Failed"
	case "services":
		selector, _, _ := unstructured.NestedMap(object.Object, "spec", "selector")
		f.selecting[object.GetName()] = len(selector) > 0
	case "endpoints":
		return f.selecting[object.GetName()]
	case "configmaps":
		return object.GetName() == "kube-root-ca.crt"
	case "serviceaccounts":
		const bareFields = 3 // apiVersion, kind and metadata
		return object.GetName() == "default" && len(object.Object) == bareFields && len(object.GetAnnotations())+len(object.GetLabels()) == 0
	}
	return false
}
