# Written by "keyturn install kubeadm", for "kubeadm upgrade --patches". The API
# server's flags are in args, where they follow, and so override, whatever
# kubeadm puts in command.
spec:
  $setElementOrder/containers:
  - name: kube-apiserver
  - name: keyturn
  containers:
  - args:
    - --encryption-provider-config=/etc/keys/live/encryption.yaml
    - --encryption-provider-config-automatic-reload=true
    name: kube-apiserver
    resources: {}
    volumeMounts:
    - mountPath: /etc/keys/live
      name: keyturn-live
      readOnly: true
  - args:
    - --rotate-every=90d
    command:
    - /usr/bin/keyturn
    - run
    - --config=/srv/keys/source.yaml
    - --publish=/etc/keys/live/encryption.yaml
    - --state-dir=/srv/state
    - --listen=:9999
    - --apiserver-manifest=/etc/kubernetes/manifests/kube-apiserver.yaml
    - --kubeconfig=/etc/keys/credentials/keyturn.conf
    image: example.com/keyturn:v0.2.0
    imagePullPolicy: IfNotPresent
    livenessProbe:
      failureThreshold: 8
      httpGet:
        host: 127.0.0.1
        path: /livez
        port: 9999
      periodSeconds: 10
      timeoutSeconds: 15
    name: keyturn
    readinessProbe:
      failureThreshold: 15
      httpGet:
        host: 127.0.0.1
        path: /readyz
        port: 9999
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
    - mountPath: /etc/keys/live
      name: keyturn-live
    - mountPath: /srv/state
      name: keyturn-state
    - mountPath: /srv/keys
      name: keyturn-source
      readOnly: true
    - mountPath: /etc/keys/credentials
      name: keyturn-credentials
      readOnly: true
    - mountPath: /etc/kubernetes/manifests
      name: keyturn-manifests
      readOnly: true
    - mountPath: /etc/kubernetes/pki
      name: keyturn-pki
      readOnly: true
    - mountPath: /run/kms
      name: keyturn-extra
      readOnly: true
  volumes:
  - hostPath:
      path: /etc/keys/live
      type: DirectoryOrCreate
    name: keyturn-live
  - hostPath:
      path: /srv/state
      type: DirectoryOrCreate
    name: keyturn-state
  - hostPath:
      path: /srv/keys
      type: DirectoryOrCreate
    name: keyturn-source
  - hostPath:
      path: /etc/keys/credentials
      type: DirectoryOrCreate
    name: keyturn-credentials
  - hostPath:
      path: /etc/kubernetes/manifests
      type: DirectoryOrCreate
    name: keyturn-manifests
  - hostPath:
      path: /etc/kubernetes/pki
      type: DirectoryOrCreate
    name: keyturn-pki
  - hostPath:
      path: /run/kms
      type: DirectoryOrCreate
    name: keyturn-extra
