#!/usr/bin/env bash
# Runs the daemon on a throwaway config with the development KMS plugin.
# Its argument is the directory that holds keyturn and kms-plugin.
set -euo pipefail
bin=$(cd "$1" && pwd)
listen=${KEYTURN_LISTEN:-127.0.0.1:9470}
dir=$(mktemp -d)
pids=()
trap 'kill "${pids[@]}" 2>/dev/null || true; wait; rm -rf "$dir"' EXIT
trap 'exit 0' INT TERM

"$bin/kms-plugin" --socket "$dir/kms.sock" --key-file "$dir/kms.key" &
pids+=($!)
(umask 077 && cat >"$dir/source.yaml") <<EOF
apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources:
  - resources:
      - secrets
    providers:
      - kms:
          apiVersion: v2
          name: development
          endpoint: unix://$dir/kms.sock
      - identity: {}
EOF

cat <<EOF

  Edit    $dir/source.yaml
  Watch   $dir/live.yaml, which an API server would read
  Probe   curl 'http://$listen/healthz?verbose'
  Ask     $bin/keyturn status --state-dir $dir/state

  Ctrl-C stops it and deletes these files.

EOF
"$bin/keyturn" run --config "$dir/source.yaml" --publish "$dir/live.yaml" --single-server --state-dir "$dir/state" --listen "$listen" &
pids+=($!)
wait $!
