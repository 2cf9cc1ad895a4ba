package extract

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/keyturn-project/keyturn/internal/config/resource"
)

// upgrade moves a built-in object from a version that servers only store, or no
// longer accept, to one that they do accept.
func upgrade(name string, object *unstructured.Unstructured) {
	if !resource.IsBuiltin(name) {
		return
	}
	stored := object.GroupVersionKind()
	version, printAs := decodeAs(stored)
	switch stored.Kind + " " + stored.Version {
	case "CustomResourceDefinition v1beta1":
		spec, _ := object.Object["spec"].(map[string]any)
		upgradeDefinition(spec)
		version = "v1"
	case "APIService v1beta1":
		version = "v1"
	case "PodCertificateRequest v1beta1":
		if writtenThrough(object, "v1") { // which does not have these two
			version = "v1"
			unstructured.RemoveNestedField(object.Object, "spec", "pkixPublicKey")
			unstructured.RemoveNestedField(object.Object, "spec", "proofOfPossession")
		}
	case "PodDisruptionBudget v1beta1":
		// There an empty selector matches no Pod, and in v1 every Pod.
		if selector, _, _ := unstructured.NestedMap(object.Object, "spec", "selector"); len(selector) == 0 {
			unstructured.RemoveNestedField(object.Object, "spec", "selector")
		}
	}
	if printAs || writtenThrough(object, version) {
		object.SetGroupVersionKind(stored.GroupKind().WithVersion(version))
	}
}

// writtenThrough reports whether some client has written the object as this version, which shows
// that its cluster served it. A release that makes a kind v1 still stores the beta, and does not serve that.
func writtenThrough(object *unstructured.Unstructured, version string) bool {
	apiVersion := object.GroupVersionKind().GroupKind().WithVersion(version).GroupVersion().String()
	return slices.ContainsFunc(object.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool { return entry.APIVersion == apiVersion })
}

// upgradeDefinition rewrites the spec of a CustomResourceDefinition. v1beta1 has
// at the top what all versions share, and v1 has it in each version.
func upgradeDefinition(spec map[string]any) {
	shared := map[string]string{
		"validation": "schema", "subresources": "subresources",
		"additionalPrinterColumns": "additionalPrinterColumns", "selectableFields": "selectableFields",
	}
	for _, version := range mapsIn(spec["versions"]) {
		for top, own := range shared {
			if spec[top] != nil && version[own] == nil {
				version[own] = spec[top]
			}
		}
		for _, column := range mapsIn(version["additionalPrinterColumns"]) {
			move(column, "JSONPath", column, "jsonPath")
		}
		// v1 drops the fields that a schema does not list, unless the schema says otherwise.
		if spec["preserveUnknownFields"] == true || version["schema"] == nil {
			version["schema"] = map[string]any{"openAPIV3Schema": map[string]any{"type": "object", "x-kubernetes-preserve-unknown-fields": true}}
		}
	}
	for top := range shared {
		delete(spec, top)
	}
	delete(spec, "version")
	delete(spec, "preserveUnknownFields")
	if conversion, _ := spec["conversion"].(map[string]any); conversion["strategy"] == "Webhook" {
		webhook := map[string]any{}
		move(conversion, "webhookClientConfig", webhook, "clientConfig")
		move(conversion, "conversionReviewVersions", webhook, "conversionReviewVersions")
		conversion["webhook"] = webhook
	}
}

func move(from map[string]any, oldName string, to map[string]any, newName string) {
	if value, ok := from[oldName]; ok {
		delete(from, oldName)
		to[newName] = value
	}
}

// mapsIn returns the items of a decoded list that are maps.
func mapsIn(list any) (maps []map[string]any) {
	items, _ := list.([]any)
	for _, item := range items {
		if m, ok := item.(map[string]any); ok {
			maps = append(maps, m)
		}
	}
	return maps
}
