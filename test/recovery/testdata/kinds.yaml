# One object of every kind that the server stores. Each has the label "mine".
---
{apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {mine: "yes"}}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: mine, namespace: shop, labels: {mine: "yes"}},
  imagePullSecrets: [{name: mine}]}
---
{apiVersion: v1, kind: Secret, metadata: {name: mine, namespace: shop, labels: {mine: "yes"}},
  stringData: {password: hunter2}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: mine, namespace: shop, labels: {mine: "yes"}},
  data: {"on": "no", "time": "1:30"}, binaryData: {b: AP8=}}
---
{apiVersion: v1, kind: Service, metadata: {name: mine, namespace: shop, labels: {mine: "yes"}},
  spec: {selector: {app: d}, ports: [{port: 80}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: mine-headless, namespace: shop, labels: {mine: "yes"}},
  spec: {clusterIP: None, ports: [{port: 80}]}}
---
{apiVersion: v1, kind: Endpoints, metadata: {name: mine-headless, namespace: shop, labels: {mine: "yes"}},
  subsets: [{addresses: [{ip: 192.0.2.1}], ports: [{port: 80}]}]}
---
{apiVersion: v1, kind: Event, metadata: {name: mine, namespace: shop, labels: {mine: "yes"}},
  involvedObject: {kind: Pod, namespace: shop, name: mine}, reason: Tested}
---
{apiVersion: v1, kind: Pod, metadata: {name: mine, namespace: shop, labels: {mine: "yes"}},
  spec: {containers: [{name: c, image: i}]}}
---
{apiVersion: v1, kind: PodTemplate, metadata: {name: mine, namespace: shop, labels: {mine: "yes"}},
  template: {metadata: {labels: {app: t}}, spec: {containers: [{name: c, image: i}]}}}
---
{apiVersion: v1, kind: LimitRange, metadata: {name: mine, namespace: shop, labels: {mine: "yes"}},
  spec: {limits: [{type: Container, default: {cpu: 100m}}]}}
---
{apiVersion: v1, kind: PersistentVolume, metadata: {name: mine, labels: {mine: "yes"}},
  spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], csi: {driver: mine, volumeHandle: h}}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: mine, namespace: shop, labels: {mine: "yes"}},
  spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
---
{apiVersion: v1, kind: ReplicationController, metadata: {name: mine, namespace: shop, labels: {mine: "yes"}},
  spec: {selector: {app: rc}, template: {metadata: {labels: {app: rc}}, spec: {containers: [{name: c, image: i}]}}}}
---
{apiVersion: v1, kind: Node, metadata: {name: mine, labels: {mine: "yes"}},
  spec: {unschedulable: true}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: mine, namespace: shop, labels: {mine: "yes"}},
  spec: {selector: {matchLabels: {app: d}}, template: {metadata: {labels: {app: d}}, spec: {containers: [{name: c, image: i}]}}}}
---
{apiVersion: apps/v1, kind: ReplicaSet, metadata: {name: mine, namespace: shop, labels: {mine: "yes"}},
  spec: {selector: {matchLabels: {app: rs}}, template: {metadata: {labels: {app: rs}}, spec: {containers: [{name: c, image: i}]}}}}
---
{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: mine, namespace: shop, labels: {mine: "yes"}},
  spec: {selector: {matchLabels: {app: ss}}, template: {metadata: {labels: {app: ss}}, spec: {containers: [{name: c, image: i}]}}}}
---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: mine, namespace: shop, labels: {mine: "yes"}},
  spec: {selector: {matchLabels: {app: ds}}, template: {metadata: {labels: {app: ds}}, spec: {containers: [{name: c, image: i}]}}}}
---
{apiVersion: apps/v1, kind: ControllerRevision, metadata: {name: mine, namespace: shop, labels: {mine: "yes"}},
  revision: 1, data: {a: b}}
---
{apiVersion: batch/v1, kind: Job, metadata: {name: mine, namespace: shop, labels: {mine: "yes"}},
  spec: {template: {spec: {restartPolicy: Never, containers: [{name: c, image: i}]}}}}
---
{apiVersion: batch/v1, kind: CronJob, metadata: {name: mine, namespace: shop, labels: {mine: "yes"}},
  spec: {schedule: "0 0 29 2 *", jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: c, image: i}]}}}}}}
---
{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: mine, namespace: shop, labels: {mine: "yes"}},
  spec: {maxReplicas: 3, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: mine},
  behavior: {scaleDown: {stabilizationWindowSeconds: 7}}}}
---
{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: mine, namespace: shop, labels: {mine: "yes"}},
  spec: {maxUnavailable: 10%, selector: {}}}
---
{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: mine, namespace: shop, labels: {mine: "yes"}},
  spec: {holderIdentity: me}}
---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: mine, namespace: shop, labels: {mine: "yes"}},
  addressType: IPv4, endpoints: [{addresses: [192.0.2.1]}]}
---
{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: mine, namespace: shop, labels: {mine: "yes"}},
  spec: {defaultBackend: {service: {name: mine, port: {number: 80}}}}}
---
{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: mine, namespace: shop, labels: {mine: "yes"}},
  spec: {podSelector: {}, ingress: [{}]}}
---
{apiVersion: networking.k8s.io/v1, kind: IngressClass, metadata: {name: mine, labels: {mine: "yes"}},
  spec: {controller: shop.example/c}}
---
{apiVersion: networking.k8s.io/v1, kind: IPAddress, metadata: {name: 192.0.2.9, labels: {mine: "yes"}},
  spec: {parentRef: {group: shop.example, resource: gadgets, name: mine}}}
---
{apiVersion: networking.k8s.io/v1, kind: ServiceCIDR, metadata: {name: mine, labels: {mine: "yes"}},
  spec: {cidrs: [10.200.0.0/24]}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: mine, namespace: shop, labels: {mine: "yes"}},
  rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: mine, namespace: shop, labels: {mine: "yes"}},
  roleRef: {kind: Role, name: mine}, subjects: [{kind: User, name: u}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: mine, labels: {mine: "yes"}},
  rules: [{nonResourceURLs: [/], verbs: [get]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: mine, labels: {mine: "yes"}},
  roleRef: {kind: ClusterRole, name: mine}}
---
{apiVersion: resource.k8s.io/v1, kind: DeviceClass, metadata: {name: mine, labels: {mine: "yes"}},
  spec: {}}
---
{apiVersion: resource.k8s.io/v1, kind: ResourceClaim, metadata: {name: mine, namespace: shop, labels: {mine: "yes"}},
  spec: {devices: {requests: [{name: r, exactly: {deviceClassName: mine}}]}}}
---
{apiVersion: resource.k8s.io/v1, kind: ResourceClaimTemplate, metadata: {name: mine, namespace: shop, labels: {mine: "yes"}},
  spec: {spec: {devices: {requests: [{name: r, exactly: {deviceClassName: mine}}]}}}}
---
{apiVersion: resource.k8s.io/v1, kind: ResourceSlice, metadata: {name: mine, labels: {mine: "yes"}},
  spec: {driver: shop.example, allNodes: true, pool: {name: p, resourceSliceCount: 1, generation: 1}}}
---
{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: mine, labels: {mine: "yes"}},
  provisioner: shop.example/p}
---
{apiVersion: storage.k8s.io/v1, kind: CSIDriver, metadata: {name: mine, labels: {mine: "yes"}},
  spec: {attachRequired: true}}
---
{apiVersion: storage.k8s.io/v1, kind: CSINode, metadata: {name: mine, labels: {mine: "yes"}},
  spec: {drivers: [{name: mine, nodeID: id}]}}
---
{apiVersion: storage.k8s.io/v1, kind: CSIStorageCapacity, metadata: {name: mine, namespace: shop, labels: {mine: "yes"}},
  storageClassName: mine, capacity: 1Gi}
---
{apiVersion: storage.k8s.io/v1, kind: VolumeAttachment, metadata: {name: mine, labels: {mine: "yes"}},
  spec: {attacher: mine, nodeName: mine, source: {persistentVolumeName: mine}}}
---
{apiVersion: storage.k8s.io/v1, kind: VolumeAttributesClass, metadata: {name: mine, labels: {mine: "yes"}},
  driverName: mine, parameters: {a: b}}
---
{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: mine, labels: {mine: "yes"}},
  value: 7}
---
{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: mine, labels: {mine: "yes"}},
  handler: h}
---
{apiVersion: certificates.k8s.io/v1, kind: CertificateSigningRequest, metadata: {name: mine, labels: {mine: "yes"}},
  spec: {signerName: shop.example/s, usages: [client auth],
  request: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURSBSRVFVRVNULS0tLS0KTUlHT01FSUNBUUF3RHpFTk1Bc0dBMVVFQXd3RWJXbHVaVEFxTUFVR0F5dGxjQU1oQUk4TTZXLy9FSXpSVFM3eApBODVuWFBHeDNVUUV3UERMd0lCb2laUEl5M3Rzb0FBd0JRWURLMlZ3QTBFQS9qSG1lRms0QmxUWjRhN3ZNS2N5CnJ5OTU4R2NzV2FBYVVlVWdndS8rUU1qcWFuUDEvZFBBZXBzUU16RDdsM3MvcEVjSnluMmJ4NUhvb3ZxVzlrOW0KQnc9PQotLS0tLUVORCBDRVJUSUZJQ0FURSBSRVFVRVNULS0tLS0K}}
---
{apiVersion: flowcontrol.apiserver.k8s.io/v1, kind: PriorityLevelConfiguration, metadata: {name: mine, labels: {mine: "yes"}},
  spec: {type: Limited, limited: {limitResponse: {type: Reject}}}}
---
{apiVersion: flowcontrol.apiserver.k8s.io/v1, kind: FlowSchema, metadata: {name: mine, labels: {mine: "yes"}},
  spec: {priorityLevelConfiguration: {name: mine}}}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: mine, labels: {mine: "yes"}},
  webhooks: [{name: a.shop.example, admissionReviewVersions: [v1], sideEffects: None, clientConfig: {url: "https://127.0.0.1:1/"}}]}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: MutatingWebhookConfiguration, metadata: {name: mine, labels: {mine: "yes"}},
  webhooks: [{name: a.shop.example, admissionReviewVersions: [v1], sideEffects: None, clientConfig: {url: "https://127.0.0.1:1/"}}]}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: mine, labels: {mine: "yes"}},
  spec: {validations: [{expression: "true"}],
  matchConstraints: {resourceRules: [{apiGroups: [none.example], apiVersions: [v1], resources: [x], operations: [CREATE]}]}}}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: mine, labels: {mine: "yes"}},
  spec: {policyName: mine, validationActions: [Warn]}}
---
{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.mine.example, labels: {mine: "yes"}},
  spec: {group: mine.example, version: v1, groupPriorityMinimum: 1, versionPriority: 1}}
---
{apiVersion: shop.example/v1, kind: Widget, metadata: {name: mine, namespace: shop, labels: {mine: "yes"}},
  spec: {size: large}}
---
{apiVersion: shop.example/v1, kind: Gadget, metadata: {name: mine, labels: {mine: "yes"}},
  status: {kept: here}, spec: {"<<": {a: b}, "=": "1_000", big: 1.0e+30}}
---
{apiVersion: v1, kind: ResourceQuota, metadata: {name: mine, namespace: shop, labels: {mine: "yes"}},
  spec: {hard: {pods: "50", count/secrets: "50"}}}
