# The Debian package. dist.sh sets the variables.
name: keyturn
arch: ${ARCH}
version: ${VERSION}
version_schema: none
maintainer: The keyturn authors
section: admin
priority: optional
homepage: https://github.com/keyturn-project/keyturn
description: |-
  change Kubernetes' encryption config without losing data
  keyturn stands between the operator and kube-apiserver's
  EncryptionConfiguration. It takes a cluster from one config to the next by
  steps in which every API server can read every stored object.

  This package starts nothing: see "keyturn install --help".
contents:
  - {src: "${BINARY}", dst: /usr/bin/keyturn, expand: true, file_info: {mode: 0755}}
  - {src: LICENSE, dst: /usr/share/doc/keyturn/copyright, file_info: &readable {mode: 0644}}
  - {src: README.md, dst: /usr/share/doc/keyturn/README.md, file_info: *readable}
  - {src: docs/*.md, dst: /usr/share/doc/keyturn/docs/, file_info: *readable}
  - {src: examples/monitoring/*, dst: /usr/share/doc/keyturn/examples/monitoring/, file_info: *readable}
