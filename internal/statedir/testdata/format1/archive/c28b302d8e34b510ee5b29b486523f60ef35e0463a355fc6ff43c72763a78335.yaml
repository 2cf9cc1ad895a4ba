apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources:
- resources: ["secrets"]
  providers:
  - aescbc:
      keys:
      - name: "key1"
        secret: gXQJloeiZiH04s3XzAOz2s7bP7liJVsar9Azyr6DFTA=
  - identity: {}
