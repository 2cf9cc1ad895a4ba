# The first machine's configuration. Nothing is pulled, and every timeout leaves
# room for machines that share a few busy cores.
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint:
  advertiseAddress: "@ADDRESS@"
nodeRegistration:
  ignorePreflightErrors: [all]
  imagePullPolicy: Never
  taints: []
skipPhases: [addon]
timeouts:
  controlPlaneComponentHealthCheck: 8m
  kubernetesAPICall: 3m
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: "v@VERSION@"
controlPlaneEndpoint: "@ADDRESS@:6443"
encryptionAlgorithm: ECDSA-P256
imageRepository: localhost/kube
apiServer: {@APISERVER@}
controllerManager:
  extraArgs: &patient
  - {name: leader-elect-lease-duration, value: 60s}
  - {name: leader-elect-renew-deadline, value: 50s}
  - {name: leader-elect-retry-period, value: 5s}
scheduler:
  extraArgs: *patient
etcd:
  local:
    imageTag: 3.6.5-0
    extraArgs:
    - {name: heartbeat-interval, value: "500"}
    - {name: election-timeout, value: "5000"}
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
fileCheckFrequency: 2s
syncFrequency: 10s
# The machine's memory, disk and swap are the host's, and not for it to manage.
cgroupDriver: cgroupfs
cgroupsPerQOS: false
enforceNodeAllocatable: [none]
evictionHard: {imagefs.available: 0%, nodefs.available: 0%}
failSwapOn: false
imageGCHighThresholdPercent: 100
makeIPTablesUtilChains: false
