- name: Deliver the source, if the daemon would take it
  ansible.builtin.copy:
    src: "{{ keyturn_source }}"
    dest: /etc/kubernetes/keyturn/source/encryption.yaml
    mode: "0600"
    validate: keyturn check %s --as-source
  diff: false # it would show the keys

- name: Wait until every API server runs it
  ansible.builtin.command: keyturn wait --for=live --timeout=30m
  changed_when: false
