# Install with "keyturn install kubeadm --recovery-key FILE.pub": kubespray's
# credentials directory will no longer have the key that etcd's backups need.
#
# Put this in inventory/NAME/group_vars/k8s_cluster/ once keyturn is on every
# control-plane machine, and before kubespray's next run. If you already set one
# of these variables, merge the two.
#
# On each run kubespray renders the API server's flags afresh. With
# kube_encrypt_secret_data it also writes its own config, with one key of a fixed
# name, which cannot read what was stored after a rotation. So that is turned off,
# and the server is given keyturn's published file. Secrets stay encrypted.
#
# With a KMS, "keyturn install kubeadm" prints these variables with its mount.
# Before kubespray adds a control-plane machine, run
# "keyturn install kubeadm --join --recovery-key FILE.pub" there.
---
apiserver_extra_volumes:
- hostPath: /etc/kubernetes/keyturn/live
  mountPath: /etc/kubernetes/keyturn/live
  name: keyturn-live
  readOnly: true
kube_encrypt_secret_data: false
kube_kubeadm_apiserver_extra_args:
  encryption-provider-config: /etc/kubernetes/keyturn/live/encryption.yaml
  encryption-provider-config-automatic-reload: "true"
