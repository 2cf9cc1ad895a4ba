package extract

import (
	admissionv1 "k8s.io/api/admissionregistration/v1"
	internalv1alpha1 "k8s.io/api/apiserverinternal/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	batchv1 "k8s.io/api/batch/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	certificatesv1beta1 "k8s.io/api/certificates/v1beta1"
	coordinationv1 "k8s.io/api/coordination/v1"
	coordinationv1alpha2 "k8s.io/api/coordination/v1alpha2"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	lifecyclev1alpha1 "k8s.io/api/lifecycle/v1alpha1"
	networkingv1 "k8s.io/api/networking/v1"
	nodev1 "k8s.io/api/node/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	resourcev1 "k8s.io/api/resource/v1"
	resourcev1alpha3 "k8s.io/api/resource/v1alpha3"
	schedulingv1 "k8s.io/api/scheduling/v1"
	schedulingv1alpha3 "k8s.io/api/scheduling/v1alpha3"
	storagev1 "k8s.io/api/storage/v1"
	migrationv1 "k8s.io/api/storagemigration/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
)

// Protobuf, in which built-in objects are stored, names no fields, so it takes the
// Go types to read it. The binary's size counts towards the daemon's memory, and
// every version of every kind would add 9 MB. So this has one version of each.
func newScheme() *runtime.Scheme {
	scheme := runtime.NewScheme()
	groups := runtime.NewSchemeBuilder(
		admissionv1.AddToScheme, internalv1alpha1.AddToScheme, appsv1.AddToScheme, autoscalingv1.AddToScheme, autoscalingv2.AddToScheme,
		batchv1.AddToScheme, certificatesv1.AddToScheme, coordinationv1.AddToScheme, coordinationv1alpha2.AddToScheme, corev1.AddToScheme,
		discoveryv1.AddToScheme, flowcontrolv1.AddToScheme, lifecyclev1alpha1.AddToScheme, networkingv1.AddToScheme, nodev1.AddToScheme,
		policyv1.AddToScheme, rbacv1.AddToScheme, resourcev1.AddToScheme, resourcev1alpha3.AddToScheme, schedulingv1.AddToScheme,
		schedulingv1alpha3.AddToScheme, storagev1.AddToScheme, migrationv1.AddToScheme,
	)
	utilruntime.Must(groups.AddToScheme(scheme))
	// Kubernetes 1.37 stores this version, which has fields that v1 lacks.
	scheme.AddKnownTypes(certificatesv1beta1.SchemeGroupVersion, &certificatesv1beta1.PodCertificateRequest{})
	return scheme
}

// decodeAs returns the version of the scheme that has the same encoding as the stored
// one, or else the stored one. printAs is false if a server that stores the older
// version may not serve that one yet, so that the object may have to keep its own.
func decodeAs(stored schema.GroupVersionKind) (version string, printAs bool) {
	switch stored.Kind + " " + stored.Version {
	case "CronJob v1beta1", "PodDisruptionBudget v1beta1", "PriorityClass v1beta1", "RuntimeClass v1beta1", "Lease v1beta1",
		"FlowSchema v1beta1", "FlowSchema v1beta2", "FlowSchema v1beta3", "PriorityLevelConfiguration v1beta3",
		"IngressClass v1beta1", "IPAddress v1beta1", "ServiceCIDR v1beta1",
		"StorageClass v1beta1", "VolumeAttachment v1beta1", "CSIDriver v1beta1", "CSINode v1beta1", "CSIStorageCapacity v1beta1", "VolumeAttributesClass v1beta1",
		"ValidatingWebhookConfiguration v1beta1", "MutatingWebhookConfiguration v1beta1", "CertificateSigningRequest v1beta1",
		"ValidatingAdmissionPolicy v1beta1", "ValidatingAdmissionPolicyBinding v1beta1",
		"DeviceClass v1beta1", "DeviceClass v1beta2", "ResourceClaim v1beta2", "ResourceClaimTemplate v1beta2", "ResourceSlice v1beta2":
		return "v1", true
	case "ValidatingAdmissionPolicy v1alpha1", "ValidatingAdmissionPolicyBinding v1alpha1", "VolumeAttributesClass v1alpha1",
		"MutatingAdmissionPolicy v1alpha1", "MutatingAdmissionPolicy v1beta1", "MutatingAdmissionPolicyBinding v1alpha1", "MutatingAdmissionPolicyBinding v1beta1",
		"ClusterTrustBundle v1alpha1", "ClusterTrustBundle v1beta1", "DeviceTaintRule v1beta2", "StorageVersionMigration v1beta1":
		return "v1", false
	case "LeaseCandidate v1beta1":
		return "v1alpha2", false
	case "Workload v1beta1", "PodGroup v1beta1":
		return "v1alpha3", false
	}
	return stored.Version, true
}
