package resource

// builtin is a resource that kube-apiserver itself defines and stores.
type builtin struct {
	name string
	// dir is its directory in etcd, where that is not its plural.
	dir string
}

// builtins covers Kubernetes 1.29 to 1.37. A plural that two groups serve
// (events, and once everything in "extensions") is stored once, and appears
// here under the group whose encryption rule applies to it.
var builtins = []builtin{
	{name: "configmaps"},
	{name: "endpoints", dir: "services/endpoints"},
	{name: "events"},
	{name: "limitranges"},
	{name: "namespaces"},
	{name: "nodes", dir: "minions"},
	{name: "persistentvolumeclaims"},
	{name: "persistentvolumes"},
	{name: "pods"},
	{name: "podtemplates"},
	{name: "replicationcontrollers", dir: "controllers"},
	{name: "resourcequotas"},
	{name: "secrets"},
	{name: "serviceaccounts"},
	{name: "services", dir: "services/specs"},

	{name: "mutatingadmissionpolicies.admissionregistration.k8s.io"},
	{name: "mutatingadmissionpolicybindings.admissionregistration.k8s.io"},
	{name: "mutatingwebhookconfigurations.admissionregistration.k8s.io"},
	{name: "validatingadmissionpolicies.admissionregistration.k8s.io"},
	{name: "validatingadmissionpolicybindings.admissionregistration.k8s.io"},
	{name: "validatingwebhookconfigurations.admissionregistration.k8s.io"},
	{name: "customresourcedefinitions.apiextensions.k8s.io", dir: "apiextensions.k8s.io/customresourcedefinitions"},
	{name: "apiservices.apiregistration.k8s.io", dir: "apiregistration.k8s.io/apiservices"},
	{name: "controllerrevisions.apps"},
	{name: "daemonsets.apps"},
	{name: "deployments.apps"},
	{name: "replicasets.apps"},
	{name: "statefulsets.apps"},
	{name: "horizontalpodautoscalers.autoscaling"},
	{name: "cronjobs.batch"},
	{name: "jobs.batch"},
	{name: "certificatesigningrequests.certificates.k8s.io"},
	{name: "clustertrustbundles.certificates.k8s.io"},
	{name: "podcertificaterequests.certificates.k8s.io"},
	{name: "leasecandidates.coordination.k8s.io"},
	{name: "leases.coordination.k8s.io"},
	{name: "endpointslices.discovery.k8s.io"},
	{name: "flowschemas.flowcontrol.apiserver.k8s.io"},
	{name: "prioritylevelconfigurations.flowcontrol.apiserver.k8s.io"},
	{name: "storageversions.internal.apiserver.k8s.io"},
	{name: "evictionrequests.lifecycle.k8s.io"},
	{name: "evictions.lifecycle.k8s.io"},
	{name: "ingressclasses.networking.k8s.io"},
	{name: "ingresses.networking.k8s.io", dir: "ingress"},
	{name: "ipaddresses.networking.k8s.io"},
	{name: "networkpolicies.networking.k8s.io"},
	{name: "servicecidrs.networking.k8s.io"},
	{name: "runtimeclasses.node.k8s.io"},
	{name: "poddisruptionbudgets.policy"},
	{name: "clusterrolebindings.rbac.authorization.k8s.io"},
	{name: "clusterroles.rbac.authorization.k8s.io"},
	{name: "rolebindings.rbac.authorization.k8s.io"},
	{name: "roles.rbac.authorization.k8s.io"},
	{name: "deviceclasses.resource.k8s.io"},
	{name: "devicetaintrules.resource.k8s.io"},
	{name: "resourceclaims.resource.k8s.io"},
	{name: "resourceclaimtemplates.resource.k8s.io"},
	{name: "resourcepoolstatusrequests.resource.k8s.io"},
	{name: "resourceslices.resource.k8s.io"},
	{name: "compositepodgroups.scheduling.k8s.io"},
	{name: "podgroups.scheduling.k8s.io"},
	{name: "priorityclasses.scheduling.k8s.io"},
	{name: "workloads.scheduling.k8s.io"},
	{name: "csidrivers.storage.k8s.io"},
	{name: "csinodes.storage.k8s.io"},
	{name: "csistoragecapacities.storage.k8s.io"},
	{name: "storageclasses.storage.k8s.io"},
	{name: "volumeattachments.storage.k8s.io"},
	{name: "volumeattributesclasses.storage.k8s.io"},
	{name: "storageversionmigrations.storagemigration.k8s.io"},

	// No longer served, but an upgrade leaves their objects in etcd.
	{name: "initializerconfigurations.admissionregistration.k8s.io"},
	{name: "auditsinks.auditregistration.k8s.io"},
	{name: "clustercidrs.networking.k8s.io"},
	{name: "podsecuritypolicies.policy", dir: "podsecuritypolicy"},
	{name: "podschedulingcontexts.resource.k8s.io"},
	{name: "podschedulings.resource.k8s.io"},
	{name: "resourceclaimparameters.resource.k8s.io"},
	{name: "resourceclasses.resource.k8s.io"},
	{name: "resourceclassparameters.resource.k8s.io"},
	{name: "podpresets.settings.k8s.io"},
}

// internalDirs hold the API server's own bookkeeping, which it never encrypts.
// kine writes "health" among them.
var internalDirs = []string{"health", "masterleases", "peerserverleases", "ranges"}
