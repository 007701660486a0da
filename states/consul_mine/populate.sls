# Publishes pillar's consul_mine:present, and withdraws consul_mine:absent.
# With the extension, Salt's own mine is written too. Without it, the agent alone is enough.
{%- from "consul_mine/populate/agent.jinja" import agent_absent, agent_present %}
{%- from "consul_mine/populate/values.jinja" import as_yaml %}
{%- from "consul_mine/options.jinja" import check_keys %}
{{- check_keys([opts.get("consul_mine"), pillar.get("consul_mine")]) }}
{%- set has_extension = "consul_mine.send" in salt %}
{%- set present = salt["pillar.get"]("consul_mine:present") or {} %}
{%- set absent = salt["pillar.get"]("consul_mine:absent") or [] %}

{%- if not present and not absent %}

consul-mine-nothing-to-populate:
  test.show_notification:
    - text: Pillar has neither consul_mine:present nor consul_mine:absent, so nothing was published.
{%- endif %}

{%- for name, arguments in present.items() %}

{{ ("consul-mine-present-" ~ name) | json }}:
  {%- if has_extension %}
  consul_mine.present:
    - name: {{ name | json }}
    - as_given: true
    {%- for key, value in (arguments or {}).items() %}
    - {{ key }}: {{ as_yaml(value) }}
    {%- endfor %}
  {%- else %}
  {{- agent_present(name | string, {} if arguments is none else arguments, saltenv) }}
  {%- endif %}
{%- endfor %}

{%- for name in ([absent] if absent is string else absent) %}

{{ ("consul-mine-absent-" ~ name) | json }}:
  {%- if has_extension %}
  consul_mine.absent:
    - name: {{ name | json }}
  {%- else %}
  {{- agent_absent(name | string) }}
  {%- endif %}
{%- endfor %}
