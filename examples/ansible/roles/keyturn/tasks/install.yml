- name: Make the directories
  ansible.builtin.file:
    path: "{{ item }}"
    state: directory
    mode: "0700"
  loop: [/var/cache/keyturn, /etc/kubernetes/keyturn/source]

- name: Copy the release
  ansible.builtin.copy:
    src: "{{ keyturn_dist }}/keyturn_{{ keyturn_version }}_{{ item }}"
    dest: /var/cache/keyturn/{{ item }}
    mode: "0644"
  loop: ["{{ keyturn_arch }}.deb", image.tar]

- name: Install the package
  ansible.builtin.command: dpkg --skip-same-version --install /var/cache/keyturn/{{ keyturn_arch }}.deb
  environment: {LC_ALL: C}
  register: keyturn_dpkg
  changed_when: "'Setting up' in keyturn_dpkg.stdout"

- name: List the images
  ansible.builtin.command: ctr --namespace k8s.io images list --quiet
  register: keyturn_images
  changed_when: false

- name: Import the image
  ansible.builtin.command: ctr --namespace k8s.io images import /var/cache/keyturn/image.tar
  when: "'localhost/keyturn:v' ~ keyturn_version | replace('+', '_') not in keyturn_images.stdout_lines"
  changed_when: true

# A private key given by mistake must not reach the machines.
- name: Check that the recovery key is a public one
  ansible.builtin.assert:
    that: lookup('ansible.builtin.file', keyturn_recovery_key) is not search('AGE-SECRET-KEY-|AGE-PLUGIN-|PRIVATE KEY-----|PuTTY-User-Key-File')
    fail_msg: keyturn_recovery_key names a private key. Give its public half.
    quiet: true

- name: Copy the recovery key
  ansible.builtin.copy:
    src: "{{ keyturn_recovery_key }}"
    dest: /var/cache/keyturn/recovery.pub
    mode: "0644"

# No daemon can check this one yet. The installer does.
- name: Put the first source in place, so that no machine makes a key of its own
  ansible.builtin.copy:
    src: "{{ keyturn_source }}"
    dest: /etc/kubernetes/keyturn/source/encryption.yaml
    mode: "0600"
    force: false
  diff: false

- name: Run the installer, on one machine at a time
  ansible.builtin.command:
    argv: "{{ installer + keyturn_run_flags }}"
  vars:
    # Ansible delivers the source, so the machines share none. The second "--" forgets earlier flags.
    installer: [keyturn, install, kubeadm, --layout=pod, --share=false, --config=/etc/kubernetes/keyturn/source/encryption.yaml, --recovery-key=/var/cache/keyturn/recovery.pub, --apply, --wait, --output=json, --, --]
  throttle: 1
  register: keyturn_installer
  changed_when: (keyturn_installer.stdout | from_json).changes | length > 0

- name: Show its warnings
  ansible.builtin.debug:
    msg: "{{ (keyturn_installer.stdout | from_json).warnings }}"
  when: "'warnings' in keyturn_installer.stdout | from_json"
