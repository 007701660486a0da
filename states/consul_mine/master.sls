# Sets up the Salt master of this host: the mode, the external pillar and the engine.
# Restart salt-master afterwards. The settings are in pillar.example.
{%- set settings = salt["pillar.get"]("consul_mine:master") or {} %}
{%- for key in settings if key not in ("mode", "config_dir") %}
  {{- raise("consul_mine:master has the unknown key " ~ key ~ "; use mode or config_dir") }}
{%- endfor %}
{%- set has_extension = "consul_mine.take_token" in salt %}

{%- if not has_extension %}

consul-mine-extension:
  saltutil.sync_all:
    - reload_modules: true
{%- endif %}

{%- if has_extension or not opts.test %}

consul-mine-master:
  consul_mine.master_configured:
    - name: {{ settings.get("config_dir", salt["file.dirname"](opts.conf_file)) | json }}
    - mode: {{ settings.get("mode") | json }}
{%- endif %}
