# The parts of a KubeadmControlPlane that give a new cluster keyturn. The machine
# image must have keyturn's package installed, and its image imported.
#
# Cluster API writes this ClusterConfiguration over the cluster's, so the flags
# have to be here. No key is: the first machine makes one, and each later machine
# fetches the source from the others.
#
# Cluster API deletes machines without telling keyturn, and rotations wait for
# every member. After a rollout, run "keyturn member remove NAME" for each old
# machine. Every key is sealed in etcd to the recovery key, and so outlives them.
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlane
metadata:
  name: example
spec:
  kubeadmConfigSpec:
    clusterConfiguration:
      apiServer:
        extraArgs:
        - name: encryption-provider-config
          value: /etc/kubernetes/keyturn/live/encryption.yaml
        - name: encryption-provider-config-automatic-reload
          value: "true"
        extraVolumes:
        - name: keyturn-live
          hostPath: /etc/kubernetes/keyturn/live
          mountPath: /etc/kubernetes/keyturn/live
          pathType: DirectoryOrCreate
          readOnly: true
    files:
    - path: /etc/keyturn-recovery.pub
      # Your SSH public key, or the FILE.pub of "keyturn recovery-key FILE".
      content: REPLACE WITH THE PUBLIC KEY
    preKubeadmCommands:
    - |
      # cloud-init has a path for each kind of kubeadm's config, and Ignition one for both.
      kubeadm_has() {
        grep -qs "^kind: $1" /run/kubeadm/kubeadm.yaml /run/kubeadm/kubeadm-join-config.yaml /etc/kubeadm.yml
      }
      if kubeadm_has JoinConfiguration; then
        keyturn install kubeadm --join --recovery-key=/etc/keyturn-recovery.pub --apply -- --rotate-every=90d
      elif kubeadm_has InitConfiguration; then
        install -d -m 0700 /etc/kubernetes/keyturn/live
        keyturn init /etc/kubernetes/keyturn/live/encryption.yaml
      else
        echo "keyturn: cannot tell an init from a join, so no key was made" >&2
        exit 1
      fi
    postKubeadmCommands:
    - keyturn install kubeadm --recovery-key=/etc/keyturn-recovery.pub --apply -- --rotate-every=90d
