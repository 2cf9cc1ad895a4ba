# This turns a key in the transit engine of Vault or OpenBao when a rotation is due.
# keyturn then moves every object to it. On each machine, put this file, Vault's CA
# and a token in /etc/kubernetes/keyturn/hooks, which the installer mounts:
#
#   keyturn install kubeadm --apply -- --rotate-every=90d --hooks=/etc/kubernetes/keyturn/hooks/hooks-vault.yaml
#
# The token is read for each request. Let Vault Agent keep it fresh, with a file
# sink, because a plain token expires between rotations. It needs only this policy:
#
#   path "transit/keys/kubernetes/rotate" { capabilities = ["update"] }
#
# Leave min_decryption_version alone: backups need the earlier versions.
version: 1

turnKey:
  - name: vault
    httpPost:
      scheme: HTTPS
      host: vault.example.com
      port: 8200
      path: /v1/transit/keys/kubernetes/rotate
      caFile: /etc/kubernetes/keyturn/hooks/vault-ca.crt
      httpHeaders:
        - name: X-Vault-Token
          valueFile: /etc/kubernetes/keyturn/hooks/vault-token
