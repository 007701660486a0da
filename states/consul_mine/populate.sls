# Publishes pillar's consul_mine:present and withdraws consul_mine:absent. Needs the extension.
{%- for name, arguments in (salt["pillar.get"]("consul_mine:present") or {}).items() %}

{{ ("consul-mine-present-" ~ name) | json }}:
  consul_mine.present:
    - name: {{ name | json }}
    {%- for key, value in (arguments or {}).items() %}
    - {{ key }}: {{ value | json }}
    {%- endfor %}
{%- endfor %}

{%- for name in salt["pillar.get"]("consul_mine:absent") or [] %}

{{ ("consul-mine-absent-" ~ name) | json }}:
  consul_mine.absent:
    - name: {{ name | json }}
{%- endfor %}
