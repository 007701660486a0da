# Withdraws the host from the mine, and removes the agent with its config and its state.
consul-mine-service-stopped:
  service.dead:
    - name: consul-mine-agent
    - enable: false

consul-mine-package-removed:
  pkg.purged:
    - name: consul-mine
    - require:
        - service: consul-mine-service-stopped

consul-mine-files-removed:
  file.absent:
    - names:
        - /etc/consul-mine/agent.yaml
        - /var/lib/consul-mine
    - require:
        - pkg: consul-mine-package-removed
