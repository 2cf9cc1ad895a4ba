# Run with: promtool test rules alerts_test.yaml
rule_files: [alerts.yaml]
tests:
  # A source that is mended within minutes does not alert.
  - interval: 1m
    input_series:
      - series: keyturn_phase{job="keyturn", instance="a", phase="Refused"}
        values: 1x30
      - series: keyturn_phase{job="keyturn", instance="a", phase="InSync"}
        values: 0x30
      - series: keyturn_phase{job="keyturn", instance="b", phase="Refused"}
        values: 1x5 0x25
    alert_rule_test:
      - {alertname: KeyturnSourceRefused, eval_time: 9m}
      - alertname: KeyturnSourceRefused
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, job: keyturn, instance: a, phase: Refused}
            exp_annotations:
              summary: keyturn refuses the source config.
              description: a keeps the last good config until the source is mended.
              runbook_url: https://github.com/keyturn-project/keyturn/blob/main/docs/runbook.md#keyturnsourcerefused

  # Moving between Converging and Waiting does not restart the clock.
  - interval: 1m
    input_series:
      - series: keyturn_phase{job="keyturn", instance="a", phase="Converging"}
        values: 1x29 0x60
      - series: keyturn_phase{job="keyturn", instance="a", phase="Waiting"}
        values: 0x29 1x60
      - series: keyturn_phase{job="keyturn", instance="b", phase="InSync"}
        values: 1x90
      - series: keyturn_phase{job="keyturn", instance="b", phase="Waiting"}
        values: 0x90
    alert_rule_test:
      - {alertname: KeyturnWaitingTooLong, eval_time: 59m}
      - alertname: KeyturnWaitingTooLong
        eval_time: 61m
        exp_alerts:
          - exp_labels: {severity: warning, job: keyturn, instance: a}
            exp_annotations:
              summary: A change of encryption config has not finished in an hour.
              description: '"keyturn status" on a says what it is waiting for.'
              runbook_url: https://github.com/keyturn-project/keyturn/blob/main/docs/runbook.md#keyturnwaitingtoolong

  # The API server's own poll takes a minute for each step.
  - interval: 1m
    input_series:
      - series: keyturn_publish_unconfirmed{job="keyturn", instance="a"}
        values: 1x20
      - series: keyturn_publish_unconfirmed{job="keyturn", instance="b"}
        values: 1 1 0 1 1 0 1 1 0x12
    alert_rule_test:
      - {alertname: KeyturnPublishedNotLive, eval_time: 9m}
      - alertname: KeyturnPublishedNotLive
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical, job: keyturn, instance: a}
            exp_annotations:
              summary: The API server has not loaded the published config.
              description: If the API server beside a rejects the file, it will not start again.
              runbook_url: https://github.com/keyturn-project/keyturn/blob/main/docs/runbook.md#keyturnpublishednotlive

  # A plugin's restart does not alert.
  - interval: 1m
    input_series:
      - series: keyturn_kms_healthy{job="keyturn", instance="a", provider="kms-v2/vault"}
        values: 1 0x10
      - series: keyturn_kms_healthy{job="keyturn", instance="b", provider="kms-v2/vault"}
        values: 1 0 1x9
    alert_rule_test:
      - {alertname: KeyturnKMSFailing, eval_time: 2m}
      - alertname: KeyturnKMSFailing
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, job: keyturn, instance: a, provider: kms-v2/vault}
            exp_annotations:
              summary: A KMS plugin is failing.
              description: kms-v2/vault cannot encrypt and decrypt on a.
              runbook_url: https://github.com/keyturn-project/keyturn/blob/main/docs/runbook.md#keyturnkmsfailing

  - interval: 1m
    input_series:
      - series: keyturn_kms_lost_objects{job="keyturn", instance="a"}
        values: 0 0 20
    alert_rule_test:
      - {alertname: KeyturnKMSKeyLost, eval_time: 1m}
      - alertname: KeyturnKMSKeyLost
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, job: keyturn, instance: a}
            exp_annotations:
              summary: A KMS has lost a key that is in use. Do not restart the API server.
              description: Only the cache of the API server on a may still read 20 objects. Run "keyturn rewrite" there now.
              runbook_url: https://github.com/keyturn-project/keyturn/blob/main/docs/runbook.md#keyturnkmskeylost

  # Two members that see the same objects give one alert.
  - interval: 1m
    input_series:
      - series: keyturn_unreadable_objects{job="keyturn", instance="a", resource="secrets", key="aescbc/key1"}
        values: 3x10
      - series: keyturn_unreadable_objects{job="keyturn", instance="b", resource="secrets", key="aescbc/key1"}
        values: 3x10
      - series: keyturn_unreadable_objects{job="keyturn", instance="a", resource="secrets", key="aescbc/key2"}
        values: 0x10
    alert_rule_test:
      - {alertname: KeyturnUnreadableObjects, eval_time: 4m}
      - alertname: KeyturnUnreadableObjects
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, job: keyturn, resource: secrets, key: aescbc/key1}
            exp_annotations:
              summary: Stored objects do not decrypt.
              description: 3 secrets under aescbc/key1 cannot be read.
              runbook_url: https://github.com/keyturn-project/keyturn/blob/main/docs/runbook.md#keyturnunreadableobjects

  # Delivering a source one machine at a time may take a while.
  - interval: 1m
    input_series:
      - series: keyturn_members_disagreeing{job="keyturn", instance="a"}
        values: 1x40
      - series: keyturn_members_disagreeing{job="keyturn", instance="b"}
        values: 2x40
    alert_rule_test:
      - {alertname: KeyturnMembersDisagree, eval_time: 29m}
      - alertname: KeyturnMembersDisagree
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: warning, job: keyturn}
            exp_annotations:
              summary: Control-plane machines have different sources.
              description: 'Members that disagree: 2. A change cannot finish until all have the same source.'
              runbook_url: https://github.com/keyturn-project/keyturn/blob/main/docs/runbook.md#keyturnmembersdisagree

  # The first key dates from 90 days less an hour before the test, and the second is new.
  - interval: 1m
    input_series:
      - series: keyturn_write_key_since_timestamp_seconds{job="keyturn", instance="a", resource="secrets", key="aescbc/key1"}
        values: -7772400+0x130
      - series: keyturn_write_key_since_timestamp_seconds{job="keyturn", instance="a", resource="configmaps", key="aescbc/key2"}
        values: 0x130
    alert_rule_test:
      - {alertname: KeyturnWriteKeyTooOld, eval_time: 119m}
      - alertname: KeyturnWriteKeyTooOld
        eval_time: 125m
        exp_alerts:
          - exp_labels: {severity: info, job: keyturn, resource: secrets, key: aescbc/key1}
            exp_annotations:
              summary: A write key is more than 90 days old.
              description: secrets is still written under aescbc/key1.
              runbook_url: https://github.com/keyturn-project/keyturn/blob/main/docs/runbook.md#keyturnwritekeytooold

  # A daemon with no etcd never scans, and one that scans is fine.
  - interval: 5m
    input_series:
      - series: keyturn_last_scan_timestamp_seconds{job="keyturn", instance="a"}
        values: 1+0x300
      - series: keyturn_last_scan_timestamp_seconds{job="keyturn", instance="b"}
        values: 0x300
      - series: keyturn_last_scan_timestamp_seconds{job="keyturn", instance="c"}
        values: 1+300x300
    alert_rule_test:
      - {alertname: KeyturnScanStale, eval_time: 24h}
      - alertname: KeyturnScanStale
        eval_time: 1460m
        exp_alerts:
          - exp_labels: {severity: warning, job: keyturn, instance: a}
            exp_annotations:
              summary: keyturn has not scanned etcd for a day.
              description: Unreadable objects would go unnoticed by a.
              runbook_url: https://github.com/keyturn-project/keyturn/blob/main/docs/runbook.md#keyturnscanstale

  # The alert ends an hour after the change.
  - interval: 1m
    input_series:
      - series: keyturn_foreign_changes_total{job="keyturn", instance="a"}
        values: 0 0 1x80
      - series: keyturn_foreign_changes_total{job="keyturn", instance="b"}
        values: 4x82
    alert_rule_test:
      - {alertname: KeyturnForeignChange, eval_time: 70m}
      - alertname: KeyturnForeignChange
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, job: keyturn, instance: a}
            exp_annotations:
              summary: Something other than keyturn changed the published file.
              description: The change on a went through no check.
              runbook_url: https://github.com/keyturn-project/keyturn/blob/main/docs/runbook.md#keyturnforeignchange

  # One failure that a retry mends does not alert.
  - interval: 1m
    input_series:
      - series: keyturn_hook_runs_total{job="keyturn", instance="a", hook="preRetire", result="failure"}
        values: 0+1x40
      - series: keyturn_hook_runs_total{job="keyturn", instance="a", hook="postSwap", result="failure"}
        values: 0 1x39
      - series: keyturn_hook_runs_total{job="keyturn", instance="a", hook="preSwap", result="success"}
        values: 0+1x40
    alert_rule_test:
      - {alertname: KeyturnHookFailing, eval_time: 15m}
      - alertname: KeyturnHookFailing
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, job: keyturn, instance: a, hook: preRetire, result: failure}
            exp_annotations:
              summary: A hook keeps failing.
              description: preRetire fails on a.
              runbook_url: https://github.com/keyturn-project/keyturn/blob/main/docs/runbook.md#keyturnhookfailing

  # One certificate has 29 days left, and the other 31.
  - interval: 1m
    input_series:
      - series: keyturn_client_certificate_expiration_timestamp_seconds{job="keyturn", instance="a"}
        values: 2505600x20
      - series: keyturn_client_certificate_expiration_timestamp_seconds{job="keyturn", instance="b"}
        values: 2678400x20
    alert_rule_test:
      - alertname: KeyturnCertificateExpiring
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: keyturn, instance: a}
            exp_annotations:
              summary: keyturn's client certificate has less than 30 days left.
              description: Once it expires, a can confirm no change.
              runbook_url: https://github.com/keyturn-project/keyturn/blob/main/docs/runbook.md#keyturncertificateexpiring

  # A rotation that starts a little late does not alert.
  - interval: 1m
    input_series:
      - series: keyturn_condition{job="keyturn", instance="a", type="Fresh", status="False"}
        values: 1x70
      - series: keyturn_condition{job="keyturn", instance="b", type="Fresh", status="False"}
        values: 1x10 0x59
    alert_rule_test:
      - {alertname: KeyturnRotationOverdue, eval_time: 59m}
      - alertname: KeyturnRotationOverdue
        eval_time: 61m
        exp_alerts:
          - exp_labels: {severity: warning, job: keyturn, instance: a, type: Fresh, status: "False"}
            exp_annotations:
              summary: A scheduled rotation is overdue.
              description: '"keyturn status" on a says what is holding it up.'
              runbook_url: https://github.com/keyturn-project/keyturn/blob/main/docs/runbook.md#keyturnrotationoverdue

  - interval: 1m
    input_series:
      - series: keyturn_condition{job="keyturn", instance="a", type="Recoverable", status="False"}
        values: 1x20
      - series: keyturn_condition{job="keyturn", instance="b", type="Recoverable", status="False"}
        values: 1 1 0x18
    alert_rule_test:
      - {alertname: KeyturnNotRecoverable, eval_time: 14m}
      - alertname: KeyturnNotRecoverable
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical, job: keyturn, instance: a, type: Recoverable, status: "False"}
            exp_annotations:
              summary: Backups of etcd could not be read if the machines were lost.
              description: '"keyturn status" on a says which key is at risk.'
              runbook_url: https://github.com/keyturn-project/keyturn/blob/main/docs/runbook.md#keyturnnotrecoverable

  - interval: 1m
    input_series:
      - series: keyturn_condition{job="keyturn", instance="a", type="Maintained", status="False"}
        values: 1x65
    alert_rule_test:
      - {alertname: KeyturnNotMaintained, eval_time: 59m}
      - alertname: KeyturnNotMaintained
        eval_time: 61m
        exp_alerts:
          - exp_labels: {severity: warning, job: keyturn, instance: a, type: Maintained, status: "False"}
            exp_annotations:
              summary: The next rotation or upgrade will not get through.
              description: '"keyturn status" on a says what to mend.'
              runbook_url: https://github.com/keyturn-project/keyturn/blob/main/docs/runbook.md#keyturnnotmaintained

  - interval: 1m
    input_series:
      - series: keyturn_condition{job="keyturn", instance="a", type="Unblocked", status="False"}
        values: 1x125
    alert_rule_test:
      - {alertname: KeyturnBlocked, eval_time: 119m}
      - alertname: KeyturnBlocked
        eval_time: 121m
        exp_alerts:
          - exp_labels: {severity: warning, job: keyturn, instance: a, type: Unblocked, status: "False"}
            exp_annotations:
              summary: A change is waiting for a person.
              description: '"keyturn status" on a says for what.'
              runbook_url: https://github.com/keyturn-project/keyturn/blob/main/docs/runbook.md#keyturnblocked

  # A restart of the Pod does not alert.
  - interval: 1m
    input_series:
      - series: up{job="keyturn", instance="a"}
        values: 0x20
      - series: up{job="keyturn", instance="b"}
        values: 0 0 1x18
    alert_rule_test:
      - {alertname: KeyturnDown, eval_time: 14m}
      - alertname: KeyturnDown
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: keyturn, instance: a}
            exp_annotations:
              summary: keyturn cannot be scraped.
              description: The API server beside a is unaffected, but no change can finish without it.
              runbook_url: https://github.com/keyturn-project/keyturn/blob/main/docs/runbook.md#keyturndown

  - interval: 1m
    input_series:
      - series: keyturn_condition{job="keyturn", instance="a", type="Verified", status="False"}
        values: 1x400
      - series: keyturn_condition{job="keyturn", instance="b", type="Verified", status="Unknown"}
        values: 1x400
    alert_rule_test:
      - {alertname: KeyturnNotVerified, eval_time: 0m}
      - alertname: KeyturnNotVerified
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, job: keyturn, instance: a, type: Verified, status: "False"}
            exp_annotations:
              summary: keyturn's picture of the cluster is wrong.
              description: 'A premise is false on a, so its other conditions prove nothing.'
              runbook_url: https://github.com/keyturn-project/keyturn/blob/main/docs/runbook.md#keyturnnotverified

  - interval: 1m
    input_series:
      - series: keyturn_condition{job="keyturn", instance="a", type="Readable", status="False"}
        values: 1x400
      - series: keyturn_condition{job="keyturn", instance="b", type="Readable", status="Unknown"}
        values: 1x400
    alert_rule_test:
      - {alertname: KeyturnNotReadable, eval_time: 0m}
      - alertname: KeyturnNotReadable
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, job: keyturn, instance: a, type: Readable, status: "False"}
            exp_annotations:
              summary: An API server cannot read all that is stored.
              description: 'Read "keyturn status" on a before you restart anything.'
              runbook_url: https://github.com/keyturn-project/keyturn/blob/main/docs/runbook.md#keyturnnotreadable

  - interval: 1m
    input_series:
      - series: keyturn_condition{job="keyturn", instance="a", type="Encrypted", status="False"}
        values: 1x400
      - series: keyturn_condition{job="keyturn", instance="b", type="Encrypted", status="Unknown"}
        values: 1x400
    alert_rule_test:
      - {alertname: KeyturnNotEncrypted, eval_time: 0m}
      - alertname: KeyturnNotEncrypted
        eval_time: 121m
        exp_alerts:
          - exp_labels: {severity: warning, job: keyturn, instance: a, type: Encrypted, status: "False"}
            exp_annotations:
              summary: Something that should be encrypted is exposed.
              description: '"keyturn status" on a says what.'
              runbook_url: https://github.com/keyturn-project/keyturn/blob/main/docs/runbook.md#keyturnnotencrypted

  - interval: 1m
    input_series:
      - series: keyturn_condition{job="keyturn", instance="a", type="Rewritten", status="False"}
        values: 1x400
      - series: keyturn_condition{job="keyturn", instance="b", type="Rewritten", status="Unknown"}
        values: 1x400
    alert_rule_test:
      - {alertname: KeyturnNotRewritten, eval_time: 0m}
      - alertname: KeyturnNotRewritten
        eval_time: 361m
        exp_alerts:
          - exp_labels: {severity: info, job: keyturn, instance: a, type: Rewritten, status: "False"}
            exp_annotations:
              summary: Objects are not under their write key.
              description: '"keyturn status" on a counts them.'
              runbook_url: https://github.com/keyturn-project/keyturn/blob/main/docs/runbook.md#keyturnnotrewritten

  - interval: 1m
    input_series:
      - series: keyturn_condition{job="keyturn", instance="a", type="KMSHealthy", status="False"}
        values: 1x20
    alert_rule_test:
      - {alertname: KeyturnKMSNotHealthy, eval_time: 9m}
      - alertname: KeyturnKMSNotHealthy
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, job: keyturn, instance: a, type: KMSHealthy, status: "False"}
            exp_annotations:
              summary: A KMS plugin fails, or has another key than a peer's.
              description: '"keyturn status" on a names it.'
              runbook_url: https://github.com/keyturn-project/keyturn/blob/main/docs/runbook.md#keyturnkmsnothealthy
