include:
  - .config
  - .package

# A reload with a broken config succeeds and keeps the old one, so find out first.
consul-mine-config-check:
  cmd.run:
    - name: consul-mine-agent check --config /etc/consul-mine/agent.yaml >/dev/null
    # 1 is a function that fails, which may mend later in this run.
    - success_retcodes: [1]
    - require:
        - pkg: consul-mine-package
    - onchanges:
        - file: consul-mine-config

consul-mine-service:
  service.running:
    - name: consul-mine-agent
    - enable: true
    - reload: true
    - require:
        - pkg: consul-mine-package
        - cmd: consul-mine-config-check
    - watch:
        - file: consul-mine-config

{%- if salt["config.get"]("consul_mine:mode", "stock") != "stock" %}

# Otherwise a new agent would wait up to an hour for the minion's grains and functions.
consul-mine-first-update:
  module.run:
    - mine.update: []
    - require:
        - service: consul-mine-service
    - onchanges:
        - pkg: consul-mine-package
        - service: consul-mine-service
{%- endif %}
