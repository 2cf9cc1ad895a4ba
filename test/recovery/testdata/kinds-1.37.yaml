# The kinds that Kubernetes 1.37 stores by default, and 1.34 does not.
---
{apiVersion: admissionregistration.k8s.io/v1, kind: MutatingAdmissionPolicy, metadata: {name: mine, labels: {mine: "yes"}},
  spec: {reinvocationPolicy: Never, mutations: [{patchType: JSONPatch, jsonPatch: {expression: "[JSONPatch{op: 'remove', path: '/spec'}]"}}],
  matchConstraints: {resourceRules: [{apiGroups: [none.example], apiVersions: [v1], resources: [x], operations: [CREATE]}]}}}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: MutatingAdmissionPolicyBinding, metadata: {name: mine, labels: {mine: "yes"}},
  spec: {policyName: mine}}
---
{apiVersion: resource.k8s.io/v1, kind: DeviceTaintRule, metadata: {name: mine, labels: {mine: "yes"}},
  spec: {deviceSelector: {driver: none.example}, taint: {key: none.example/mine, effect: NoSchedule}}}
---
{apiVersion: storagemigration.k8s.io/v1, kind: StorageVersionMigration, metadata: {name: mine, labels: {mine: "yes"}},
  spec: {resource: {group: none.example, resource: things}}}
---
{apiVersion: certificates.k8s.io/v1, kind: PodCertificateRequest, metadata: {name: mine, namespace: shop, labels: {mine: "yes"}},
  spec: {signerName: none.example/mine, podName: mine, podUID: a, serviceAccountName: mine, serviceAccountUID: b, nodeName: mine, nodeUID: c,
  stubPKCS10Request: "MIG6MGICAQAwADBZMBMGByqGSM49AgEGCCqGSM49AwEHA0IABBJ8ykhzoGKjVB09bBteuz5r194tn/JpQBkeZxiLT3tOK4hIwcc545NbvPM57JMbjswlwXa6CLYsHF1/GFLtptKgADAKBggqhkjOPQQDAgNIADBFAiALiZAKle/tdicEcZJoKFseV66aA1N1+ZurLpfNeJTcrgIhAMhkLzDpRWLb5JP5lkcRTjrPmuVPSXz3BcTFSFdCMLl3"}}
---
apiVersion: certificates.k8s.io/v1
kind: ClusterTrustBundle
metadata: {name: mine, labels: {mine: "yes"}}
spec:
  trustBundle: |
    -----BEGIN CERTIFICATE-----
    MIIBdjCCARugAwIBAgIUMaXpQC5ANgQC3jeqL8slZE+ExwQwCgYIKoZIzj0EAwIw
    DzENMAsGA1UEAwwEbWluZTAgFw0yNzAxMDIxMzI2MzlaGA8yMTI2MTIwOTEzMjYz
    OVowDzENMAsGA1UEAwwEbWluZTBZMBMGByqGSM49AgEGCCqGSM49AwEHA0IABBJ8
    ykhzoGKjVB09bBteuz5r194tn/JpQBkeZxiLT3tOK4hIwcc545NbvPM57JMbjswl
    wXa6CLYsHF1/GFLtptKjUzBRMB0GA1UdDgQWBBRvKEhqHnv6YlL+lDQkuW/g6aDX
    zDAfBgNVHSMEGDAWgBRvKEhqHnv6YlL+lDQkuW/g6aDXzDAPBgNVHRMBAf8EBTAD
    AQH/MAoGCCqGSM49BAMCA0kAMEYCIQDz1j5TOsgNgSEWsHFz2dRE2o7/9uj/Pzev
    MuifPOnfBgIhAJDHmLOwXei8ht5RzBtwVtduNC4App77n9VEbS5098Kn
    -----END CERTIFICATE-----
