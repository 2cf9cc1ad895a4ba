# Pass this file to "keyturn run --hooks". docs/hooks.md describes each field.
version: 1

# Before a key is dropped, take a backup. If that fails, the key stays.
preRetire:
  - name: etcd-backup
    timeout: 10m
    exec:
      command: [/usr/local/sbin/backup-etcd, --output, /var/backups/etcd]

# Before any step, ask whether changes are allowed now. Only a 2xx is a yes.
preSwap:
  - name: change-freeze
    timeout: 10s
    httpGet:
      scheme: HTTPS
      host: changes.example.com
      port: 443
      path: /allowed?cluster=prod
      httpHeaders:
        - name: Authorization
          value: Bearer replace-me

# After a step, restart an API server that has no automatic reload. Before 1.34,
# a start shows which file was read only if it is clearly later than the step.
postSwap:
  - name: pause
    sleep:
      seconds: 2
  - name: restart-apiserver
    timeout: 2m
    exec:
      command: [systemctl, restart, kube-apiserver]
  - name: audit
    exec:
      command: [sh, -c, 'logger -t keyturn "$KEYTURN_HOOK_STEP: published $KEYTURN_HOOK_NEXT_HASH"']
