# The release to install, as in its file names. It has no default.
keyturn_version: "{{ undef(hint='set keyturn_version') }}"
keyturn_arch: amd64
# Where the controller has that release's files.
keyturn_dist: "{{ playbook_dir }}/dist"

# The public key that opens every etcd backup, on the controller: an SSH public key,
# or the FILE.pub of "keyturn recovery-key FILE".
keyturn_recovery_key: "{{ playbook_dir }}/recovery.key.pub"

# The source, on the controller. Start with a copy of the config that the API
# servers run or, if they have none, with "keyturn init FILE". A rotation
# replaces this file, unencrypted: keep it private.
keyturn_source: "{{ playbook_dir }}/encryption.yaml"

# Rotate once the write key is older than this, as in 90d. Empty never rotates.
keyturn_rotate_after: ""

# Flags for "keyturn run".
keyturn_run_flags: []
