{%- from "consul_mine/options.jinja" import check_keys %}
{{- check_keys([opts.get("consul_mine"), pillar.get("consul_mine")]) }}
{%- set settings = salt["pillar.get"]("consul_mine") or {} %}
{%- set user, group = settings.get("user", "root"), settings.get("group") %}
{%- set query = settings.get("query") or {} %}
{%- set agent = dict(settings.get("agent") or {}) %}
{#- The agent cannot read pillar, and in stock mode no report tells it. #}
{%- if settings.get("public_grains") %}
  {%- set listed = settings.public_grains if settings.public_grains is list else [settings.public_grains] %}
  {%- set paths = (listed | join(",")).split(",") | map("trim") | select | list %}
  {%- do agent.update(public_grains=(agent.get("public_grains") or []) + paths) %}
{%- endif %}
{%- set token_file = "/etc/consul-mine/token" %}
{#- A pillar that lacks the token for a while must not take it from the agent. #}
{%- set has_token = settings.get("token") or salt["file.file_exists"](token_file) %}

{#- A program's config, pointed at the token unless pillar gives it one of its own. #}
{%- macro with_token(config) -%}
  {%- set consul = config.get("consul") or {} -%}
  {%- set needs_it = has_token and "token" not in consul and "token_file" not in consul -%}
  {{- (dict(config, consul=dict(consul, token_file=token_file)) if needs_it else config) | json -}}
{%- endmacro %}

{%- macro for_readers_only() %}
    - user: {{ user | json }}
    - group: {{ (group or "root") | json }}
    - mode: "{{ '0640' if group else '0600' }}"
{%- endmacro %}

{%- if has_token %}

consul-mine-token:
  file.managed:
    - name: {{ token_file }}
    {%- if settings.get("token") %}
    - contents_pillar: consul_mine:token
    {%- else %}
    - replace: false
    {%- endif %}
    {{- for_readers_only() }}
    - makedirs: true
    - dir_mode: "0755"
    - show_changes: false
    - require_in:
        - file: consul-mine-config
{%- endif %}

consul-mine-config:
  file.serialize:
    - name: /etc/consul-mine/agent.yaml
    - serializer: yaml
    - dataset: {{ with_token(agent) }}
    - user: {{ user | json }}
    - group: root
    - mode: "0600"
    - makedirs: true
    # It may hold a token.
    - show_changes: false

{#- Otherwise query.yaml keeps its owner and mode: `consul-mine` fails for a user who may not read it. #}
{%- if group or user != "root" or "token" in (query.get("consul") or {}) %}

consul-mine-query-config-access:
  file.managed:
    - name: /etc/consul-mine/query.yaml
    - replace: false
    {{- for_readers_only() }}
    - require:
        - file: consul-mine-config
{%- endif %}

{%- if has_token or query %}

consul-mine-query-config:
  file.serialize:
    - name: /etc/consul-mine/query.yaml
    - serializer: yaml
    - dataset: {{ with_token(query) }}
    - merge_if_exists: true
    - show_changes: false
    - require:
        - file: consul-mine-config
{%- endif %}
