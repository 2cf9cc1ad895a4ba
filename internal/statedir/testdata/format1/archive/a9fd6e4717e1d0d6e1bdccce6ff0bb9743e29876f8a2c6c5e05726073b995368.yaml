apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources:
- resources: ["secrets"]
  providers:
  - identity: {}
  - kms:
      apiVersion: v2
      name: vault
      endpoint: unix:///run/kms/vault.sock
  - aescbc:
      keys:
      - name: "key1"
        secret: gXQJloeiZiH04s3XzAOz2s7bP7liJVsar9Azyr6DFTA=
