apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources:
  - resources: [secrets, '*.apps']
    providers:
      - kms:
          apiVersion: v2
          name: vault
          endpoint: unix:///run/kms/vault.sock
          timeout: 5s
      - secretbox:
          keys:
            - {name: key1, secret: ZRrHu3OHB0cMVb1Yq4UwfbfbMaeQ8LLplTPXUNbfA/g=}
