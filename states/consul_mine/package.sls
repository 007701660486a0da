{%- from "consul_mine/dist.jinja" import is_used, package, sha256 with context %}

include:
  - .config
{%- if is_used or sha256 %}
  - .dist
{%- else %}

consul-mine-package:
  pkg.installed:
    {%- if package.get("source") %}
    - sources:
        - consul-mine: {{ package.source | json }}
    {%- else %}
    - name: consul-mine
    {%- if package.get("version") %}
    - version: {{ package.version | string | json }}
    {%- endif %}
    {%- endif %}
    # The package starts the agent, which must know its id and its secret grains by then.
    - require:
        - file: consul-mine-config
{%- endif %}
