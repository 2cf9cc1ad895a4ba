# Written by "keyturn install kubeadm". Run that again to change it.
apiVersion: v1
kind: Pod
metadata:
  labels:
    component: keyturn
  name: keyturn
  namespace: kube-system
spec:
  containers:
  - command:
    - /usr/bin/keyturn
    - run
    - --config=/etc/kubernetes/keyturn/source/encryption.yaml
    - --publish=/etc/kubernetes/keyturn/live/encryption.yaml
    - --state-dir=/var/lib/keyturn
    - --listen=127.0.0.1:9470
    - --apiserver-manifest=/etc/kubernetes/manifests/kube-apiserver.yaml
    - --kubeconfig=/etc/kubernetes/keyturn/credentials/keyturn.conf
    - --share-secret=/etc/kubernetes/pki/sa.key
    - --recovery-key=/etc/kubernetes/keyturn/recovery/1c305b3b115d.pub
    - --client-ca-file=/etc/kubernetes/pki/ca.crt
    image: localhost/keyturn:dev
    imagePullPolicy: Never
    livenessProbe:
      failureThreshold: 8
      httpGet:
        host: 127.0.0.1
        path: /livez
        port: 9470
      periodSeconds: 10
      timeoutSeconds: 15
    name: keyturn
    readinessProbe:
      failureThreshold: 15
      httpGet:
        host: 127.0.0.1
        path: /readyz
        port: 9470
      periodSeconds: 2
      timeoutSeconds: 15
    resources:
      requests:
        cpu: 10m
        memory: 64Mi
    securityContext:
      allowPrivilegeEscalation: false
      capabilities:
        drop:
        - ALL
      readOnlyRootFilesystem: true
      runAsUser: 0
      seLinuxOptions:
        type: spc_t
    terminationMessagePolicy: FallbackToLogsOnError
    volumeMounts:
    - mountPath: /etc/kubernetes/keyturn/live
      name: keyturn-live
    - mountPath: /var/lib/keyturn
      name: keyturn-state
    - mountPath: /etc/kubernetes/keyturn/source
      name: keyturn-source
    - mountPath: /etc/kubernetes/keyturn/credentials
      name: keyturn-credentials
    - mountPath: /etc/kubernetes/manifests
      name: keyturn-manifests
      readOnly: true
    - mountPath: /etc/kubernetes/keyturn/recovery
      name: keyturn-recovery
      readOnly: true
    - mountPath: /etc/kubernetes/pki
      name: keyturn-pki
      readOnly: true
  hostNetwork: true
  priority: 2000001000
  priorityClassName: system-node-critical
  securityContext:
    seccompProfile:
      type: RuntimeDefault
  volumes:
  - hostPath:
      path: /etc/kubernetes/keyturn/live
      type: DirectoryOrCreate
    name: keyturn-live
  - hostPath:
      path: /var/lib/keyturn
      type: DirectoryOrCreate
    name: keyturn-state
  - hostPath:
      path: /etc/kubernetes/keyturn/source
      type: DirectoryOrCreate
    name: keyturn-source
  - hostPath:
      path: /etc/kubernetes/keyturn/credentials
      type: DirectoryOrCreate
    name: keyturn-credentials
  - hostPath:
      path: /etc/kubernetes/manifests
      type: DirectoryOrCreate
    name: keyturn-manifests
  - hostPath:
      path: /etc/kubernetes/keyturn/recovery
      type: DirectoryOrCreate
    name: keyturn-recovery
  - hostPath:
      path: /etc/kubernetes/pki
      type: DirectoryOrCreate
    name: keyturn-pki
status: {}
