# The new source goes to the controller first. If it were only on the machines,
# the next run would deliver the old one, and turn the key back.
- name: Make a source with a new key, if one is due
  run_once: true
  vars:
    next_source: /etc/kubernetes/keyturn/next.yaml
  block:
  - name: Ask keyturn
    ansible.builtin.command:
      argv: [keyturn, rotate, "--if-older-than={{ keyturn_rotate_after }}", "--output={{ next_source }}"]
      creates: "{{ next_source }}" # left by a run that was interrupted
    changed_when: false

  - name: See whether it made one
    ansible.builtin.stat:
      path: "{{ next_source }}"
      get_checksum: false
    register: keyturn_next

  - name: Read it
    ansible.builtin.slurp:
      src: "{{ next_source }}"
    register: keyturn_next_content
    when: keyturn_next.stat.exists
    no_log: true

  - name: Keep it on the controller
    ansible.builtin.copy:
      content: "{{ keyturn_next_content.content | b64decode | string }}"
      dest: "{{ keyturn_source }}"
      mode: "0600"
    delegate_to: localhost
    become: false
    when: keyturn_next.stat.exists
    no_log: true

  - name: Remove the machine's copy
    ansible.builtin.file:
      path: "{{ next_source }}"
      state: absent

- name: Deliver
  ansible.builtin.import_tasks: deliver.yml

- name: Wait until every object is under the write key
  ansible.builtin.command: keyturn wait --for=rewritten --timeout=2h
  run_once: true
  changed_when: false
