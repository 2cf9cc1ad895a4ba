# With "keyturn run --rotate-every=90d --hooks FILE", this turns a key in Vault's
# transit engine when a rotation is due. keyturn then moves every object to it.
#
# It needs the vault program, with VAULT_ADDR and a token in the daemon's
# environment. The token needs only this policy:
#
#   path "transit/keys/kubernetes/rotate" { capabilities = ["update"] }
#
# Leave min_decryption_version alone: backups need the earlier versions.
version: 1

turnKey:
  - name: vault
    exec:
      command: [vault, write, -f, transit/keys/kubernetes/rotate]
