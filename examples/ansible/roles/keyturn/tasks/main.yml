- name: Install
  ansible.builtin.import_tasks: install.yml

- name: Deliver
  ansible.builtin.import_tasks: deliver.yml

- name: Rotate
  ansible.builtin.import_tasks: rotate.yml
  when: keyturn_rotate_after | length > 0
