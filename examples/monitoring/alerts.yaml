# Prometheus alerts for keyturn, scraped as the job "keyturn".
# For the Prometheus Operator, this is the spec of a PrometheusRule.
groups:
  - name: keyturn
    rules:
      - alert: KeyturnSourceRefused
        expr: keyturn_phase{phase="Refused"} == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: keyturn refuses the source config.
          description: '{{ $labels.instance }} keeps the last good config until the source is mended.'
          runbook_url: https://github.com/keyturn-project/keyturn/blob/main/docs/runbook.md#keyturnsourcerefused

      - alert: KeyturnWaitingTooLong
        expr: max without (phase) (keyturn_phase{phase=~"Starting|Converging|Waiting"}) == 1
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: A change of encryption config has not finished in an hour.
          description: '"keyturn status" on {{ $labels.instance }} says what it is waiting for.'
          runbook_url: https://github.com/keyturn-project/keyturn/blob/main/docs/runbook.md#keyturnwaitingtoolong

      - alert: KeyturnPublishedNotLive
        expr: keyturn_publish_unconfirmed == 1
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: The API server has not loaded the published config.
          description: If the API server beside {{ $labels.instance }} rejects the file, it will not start again.
          runbook_url: https://github.com/keyturn-project/keyturn/blob/main/docs/runbook.md#keyturnpublishednotlive

      # No "for": the objects can be saved only until the API server restarts.
      - alert: KeyturnKMSKeyLost
        expr: keyturn_kms_lost_objects > 0
        labels:
          severity: critical
        annotations:
          summary: A KMS has lost a key that is in use. Do not restart the API server.
          description: 'Only the cache of the API server on {{ $labels.instance }} may still read {{ $value }} objects. Run "keyturn rewrite" there now.'
          runbook_url: https://github.com/keyturn-project/keyturn/blob/main/docs/runbook.md#keyturnkmskeylost

      - alert: KeyturnNotVerified
        expr: keyturn_condition{type="Verified", status="False"} == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: keyturn's picture of the cluster is wrong.
          description: 'A premise is false on {{ $labels.instance }}, so its other conditions prove nothing.'
          runbook_url: https://github.com/keyturn-project/keyturn/blob/main/docs/runbook.md#keyturnnotverified

      - alert: KeyturnNotReadable
        expr: keyturn_condition{type="Readable", status="False"} == 1
        for: 30s
        labels:
          severity: critical
        annotations:
          summary: An API server cannot read all that is stored.
          description: 'Read "keyturn status" on {{ $labels.instance }} before you restart anything.'
          runbook_url: https://github.com/keyturn-project/keyturn/blob/main/docs/runbook.md#keyturnnotreadable

      - alert: KeyturnNotEncrypted
        expr: keyturn_condition{type="Encrypted", status="False"} == 1
        for: 2h
        labels:
          severity: warning
        annotations:
          summary: Something that should be encrypted is exposed.
          description: '"keyturn status" on {{ $labels.instance }} says what.'
          runbook_url: https://github.com/keyturn-project/keyturn/blob/main/docs/runbook.md#keyturnnotencrypted

      - alert: KeyturnNotMaintained
        expr: keyturn_condition{type="Maintained", status="False"} == 1
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: The next rotation or upgrade will not get through.
          description: '"keyturn status" on {{ $labels.instance }} says what to mend.'
          runbook_url: https://github.com/keyturn-project/keyturn/blob/main/docs/runbook.md#keyturnnotmaintained

      - alert: KeyturnBlocked
        expr: keyturn_condition{type="Unblocked", status="False"} == 1
        for: 2h
        labels:
          severity: warning
        annotations:
          summary: A change is waiting for a person.
          description: '"keyturn status" on {{ $labels.instance }} says for what.'
          runbook_url: https://github.com/keyturn-project/keyturn/blob/main/docs/runbook.md#keyturnblocked

      - alert: KeyturnNotRecoverable
        expr: keyturn_condition{type="Recoverable", status="False"} == 1
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: Backups of etcd could not be read if the machines were lost.
          description: '"keyturn status" on {{ $labels.instance }} says which key is at risk.'
          runbook_url: https://github.com/keyturn-project/keyturn/blob/main/docs/runbook.md#keyturnnotrecoverable

      - alert: KeyturnNotRewritten
        expr: keyturn_condition{type="Rewritten", status="False"} == 1
        for: 6h
        labels:
          severity: info
        annotations:
          summary: Objects are not under their write key.
          description: '"keyturn status" on {{ $labels.instance }} counts them.'
          runbook_url: https://github.com/keyturn-project/keyturn/blob/main/docs/runbook.md#keyturnnotrewritten

      - alert: KeyturnKMSNotHealthy
        expr: keyturn_condition{type="KMSHealthy", status="False"} == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: A KMS plugin fails, or has another key than a peer's.
          description: '"keyturn status" on {{ $labels.instance }} names it.'
          runbook_url: https://github.com/keyturn-project/keyturn/blob/main/docs/runbook.md#keyturnkmsnothealthy

      - alert: KeyturnKMSFailing
        expr: keyturn_kms_healthy == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: A KMS plugin is failing.
          description: '{{ $labels.provider }} cannot encrypt and decrypt on {{ $labels.instance }}.'
          runbook_url: https://github.com/keyturn-project/keyturn/blob/main/docs/runbook.md#keyturnkmsfailing

      # Every member scans the same etcd, so one alert stands for all.
      - alert: KeyturnUnreadableObjects
        expr: max without (instance) (keyturn_unreadable_objects) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Stored objects do not decrypt.
          description: '{{ $value }} {{ $labels.resource }} under {{ $labels.key }} cannot be read.'
          runbook_url: https://github.com/keyturn-project/keyturn/blob/main/docs/runbook.md#keyturnunreadableobjects

      - alert: KeyturnMembersDisagree
        expr: max without (instance) (keyturn_members_disagreeing) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: Control-plane machines have different sources.
          description: 'Members that disagree: {{ $value }}. A change cannot finish until all have the same source.'
          runbook_url: https://github.com/keyturn-project/keyturn/blob/main/docs/runbook.md#keyturnmembersdisagree

      # Only keys in the file have an age: those of a KMS turn out of sight.
      - alert: KeyturnWriteKeyTooOld
        expr: time() - min without (instance) (keyturn_write_key_since_timestamp_seconds) > 90 * 86400
        for: 1h
        labels:
          severity: info
        annotations:
          summary: A write key is more than 90 days old.
          description: '{{ $labels.resource }} is still written under {{ $labels.key }}.'
          runbook_url: https://github.com/keyturn-project/keyturn/blob/main/docs/runbook.md#keyturnwritekeytooold

      - alert: KeyturnRotationOverdue
        expr: keyturn_condition{type="Fresh", status="False"} == 1
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: A scheduled rotation is overdue.
          description: '"keyturn status" on {{ $labels.instance }} says what is holding it up.'
          runbook_url: https://github.com/keyturn-project/keyturn/blob/main/docs/runbook.md#keyturnrotationoverdue

      - alert: KeyturnScanStale
        expr: time() - (keyturn_last_scan_timestamp_seconds > 0) > 86400
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: keyturn has not scanned etcd for a day.
          description: Unreadable objects would go unnoticed by {{ $labels.instance }}.
          runbook_url: https://github.com/keyturn-project/keyturn/blob/main/docs/runbook.md#keyturnscanstale

      - alert: KeyturnForeignChange
        expr: increase(keyturn_foreign_changes_total[1h]) > 0
        labels:
          severity: warning
        annotations:
          summary: Something other than keyturn changed the published file.
          description: The change on {{ $labels.instance }} went through no check.
          runbook_url: https://github.com/keyturn-project/keyturn/blob/main/docs/runbook.md#keyturnforeignchange

      - alert: KeyturnHookFailing
        expr: increase(keyturn_hook_runs_total{result="failure"}[15m]) > 0
        for: 20m
        labels:
          severity: warning
        annotations:
          summary: A hook keeps failing.
          description: '{{ $labels.hook }} fails on {{ $labels.instance }}.'
          runbook_url: https://github.com/keyturn-project/keyturn/blob/main/docs/runbook.md#keyturnhookfailing

      - alert: KeyturnCertificateExpiring
        expr: keyturn_client_certificate_expiration_timestamp_seconds - time() < 30 * 86400
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: keyturn's client certificate has less than 30 days left.
          description: Once it expires, {{ $labels.instance }} can confirm no change.
          runbook_url: https://github.com/keyturn-project/keyturn/blob/main/docs/runbook.md#keyturncertificateexpiring

      - alert: KeyturnDown
        expr: up{job="keyturn"} == 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: keyturn cannot be scraped.
          description: The API server beside {{ $labels.instance }} is unaffected, but no change can finish without it.
          runbook_url: https://github.com/keyturn-project/keyturn/blob/main/docs/runbook.md#keyturndown
