apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources:
- resources:
  - secrets
  providers: &shared
  - aescbc:
      keys:
      - name: key2
        secret: >-
          9+H6mG0Q5OpaVHoNdWimPyDrI4dWXwoJwr53S3H2YX4=
      - <<: {name: key1}
        secret: "ZRrHu3OHB0cMVb1Yq4UwfbfbMaeQ8LLplTPXUNbfA/g="
  - identity: {}
- resources:
  - '*.*'
  providers: *shared
