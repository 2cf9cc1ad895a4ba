package extract

import (
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/keyturn-project/keyturn/internal/config/resource"
)

// clusterMetadata means something only in the cluster that wrote it. An object
// whose owners do not exist is deleted as garbage.
var clusterMetadata = []string{
	"uid", "resourceVersion", "generation", "selfLink", "managedFields", "ownerReferences",
	"creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds",
}

const boundByController = "pv.kubernetes.io/bound-by-controller"

// clusterFields are, by resource, the other fields that tie an object to the old cluster.
var clusterFields = map[string][][]string{
	// A volume whose claim has another UID counts as released, and its data is deleted.
	"persistentvolumes": {{"spec", "claimRef", "uid"}, {"spec", "claimRef", "resourceVersion"}, annotation(boundByController)},
	// A claim that says it is bound, to a volume that does not have its UID, is Lost.
	"persistentvolumeclaims": {annotation("pv.kubernetes.io/bind-completed"), annotation(boundByController), annotation("volume.kubernetes.io/selected-node")},
	// The same as for a volume, with the storage system's snapshot at stake.
	"volumesnapshotcontents.snapshot.storage.k8s.io": {{"spec", "volumeSnapshotRef", "uid"}, {"spec", "volumeSnapshotRef", "resourceVersion"}},
	// A token is deleted if its ServiceAccount has another UID.
	"secrets": {annotation(corev1.ServiceAccountUIDKey)},
	// A Pod is deleted if its node does not exist. The other two are refused in a new Pod.
	"pods": {{"spec", "nodeName"}, {"spec", "ephemeralContainers"}, annotation(corev1.MirrorPodAnnotationKey)},
	// The new cluster has ranges of its own.
	"nodes": {{"spec", "podCIDR"}, {"spec", "podCIDRs"}},
}

func annotation(name string) []string { return []string{"metadata", "annotations", name} }

// makePortable removes what a new cluster would refuse, and what would make its
// controllers delete, release or repeat something.
func makePortable(name string, object *unstructured.Unstructured) {
	switch name {
	case "jobs.batch":
		detachJob(object)
	case "services":
		if address, _, _ := unstructured.NestedString(object.Object, "spec", "clusterIP"); address != corev1.ClusterIPNone {
			unstructured.RemoveNestedField(object.Object, "spec", "clusterIP")
			unstructured.RemoveNestedField(object.Object, "spec", "clusterIPs")
		}
	}
	for _, field := range clusterMetadata {
		unstructured.RemoveNestedField(object.Object, "metadata", field)
	}
	for _, field := range clusterFields[name] {
		unstructured.RemoveNestedField(object.Object, field...)
	}
	// kubectl fills this annotation with the whole object, a Secret's data included.
	unstructured.RemoveNestedField(object.Object, annotation(corev1.LastAppliedConfigAnnotation)...)
	if len(object.GetAnnotations()) == 0 {
		object.SetAnnotations(nil)
	}
	// These two belong to a deletion that was under way.
	if finalizers := object.GetFinalizers(); len(finalizers) > 0 {
		object.SetFinalizers(slices.DeleteFunc(finalizers, func(f string) bool {
			return f == metav1.FinalizerDeleteDependents || f == metav1.FinalizerOrphanDependents
		}))
	}
	// A custom resource may keep its user's data there. If not, the server drops it.
	if resource.IsBuiltin(name) {
		delete(object.Object, "status")
	}
}

// detachJob removes the selector that was made from the Job's UID. It suspends a
// Job that had finished, which would otherwise run again.
func detachJob(job *unstructured.Unstructured) {
	if hasFinished(job) {
		_ = unstructured.SetNestedField(job.Object, true, "spec", "suspend") // it fails only if spec is no map
	}
	if manual, _, _ := unstructured.NestedBool(job.Object, "spec", "manualSelector"); manual {
		return
	}
	unstructured.RemoveNestedField(job.Object, "spec", "selector")
	for _, label := range []string{batchv1.ControllerUidLabel, "controller-uid"} {
		unstructured.RemoveNestedField(job.Object, "metadata", "labels", label)
		unstructured.RemoveNestedField(job.Object, "spec", "template", "metadata", "labels", label)
	}
}

func hasFinished(job *unstructured.Unstructured) bool {
	conditions, _, _ := unstructured.NestedFieldNoCopy(job.Object, "status", "conditions")
	return slices.ContainsFunc(mapsIn(conditions), func(condition map[string]any) bool {
		ended := condition["type"] == string(batchv1.JobComplete) || condition["type"] == string(batchv1.JobFailed)
		return ended && condition["status"] == string(corev1.ConditionTrue)
	})
}
