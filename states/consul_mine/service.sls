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
        - consul-mine-package
    - onchanges:
        - file: consul-mine-config
{%- set user = salt["pillar.get"]("consul_mine:user", "root") %}

# Only the agent's own user and root can talk to it, so it runs as the minion does.
consul-mine-service-user:
  {%- if user == "root" %}
  file.absent:
  {%- else %}
  file.managed:
    - contents: {{ ["[Service]", "User=" ~ user] | json }}
    - mode: "0644"
    - makedirs: true
  {%- endif %}
    - name: /etc/systemd/system/consul-mine-agent.service.d/formula-user.conf
    - require_in:
        - consul-mine-package

consul-mine-service-user-applied:
  cmd.run:
    - name: systemctl daemon-reload && systemctl try-restart consul-mine-agent
    - onlyif: test -d /run/systemd/system
    - require:
        - cmd: consul-mine-config-check
    - onchanges:
        - file: consul-mine-service-user

consul-mine-service:
  service.running:
    - name: consul-mine-agent
    - enable: true
    - reload: true
    - require:
        - consul-mine-package
        - cmd: consul-mine-config-check
        - cmd: consul-mine-service-user-applied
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
        - consul-mine-package
        - service: consul-mine-service
{%- endif %}
