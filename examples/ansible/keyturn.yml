# ansible-playbook -i INVENTORY keyturn.yml -e keyturn_version=1.2.3
#
# See roles/keyturn/defaults/main.yml for the variables.
- name: Keep the cluster's encryption keys with keyturn
  hosts: kube_control_plane
  become: true
  gather_facts: false
  any_errors_fatal: true
  roles:
  - keyturn
