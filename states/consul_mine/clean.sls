# Withdraws the host from the mine, and removes the agent with its config, its token and its state.
{%- import "consul_mine/dist.jinja" as dist with context %}

consul-mine-service-stopped:
  service.dead:
    - name: consul-mine-agent
    - enable: false

consul-mine-package-removed:
  {%- if dist.is_used and dist.kind == "tarball" %}
  file.absent:
    - names: {{ dist.tarball_files | json }}
  {%- else %}
  pkg.purged:
    - name: consul-mine
  {%- endif %}
    - require:
        - service: consul-mine-service-stopped

consul-mine-files-removed:
  file.absent:
    - names:
        - /etc/consul-mine/agent.yaml
        - /etc/consul-mine/token
        - /etc/systemd/system/consul-mine-agent.service.d/formula-user.conf
        - /var/lib/consul-mine
        - {{ (opts.cachedir ~ "/consul_mine.reported") | json }}
        - {{ (opts.cachedir ~ "/consul_mine_waiting") | json }}
    - require:
        - consul-mine-package-removed
