# A block in the hosts file with a line for each host. The settings are in pillar.example.
{%- set settings = salt["pillar.get"]("consul_mine:hosts") or {} %}
{%- set hosts = salt["mine.get"](
      settings.get("tgt", "*"),
      settings.get("fun", "network.ip_addrs"),
      settings.get("tgt_type", "glob"),
      min_hosts=1,
) %}
{%- set lines = [] %}
{#- Each host says what it likes in the mine, so let only a name and an address through. #}
{%- for id, addresses in hosts | dictsort(true) if id is match("[A-Za-z0-9_.-]+\\Z") %}
{%- for address in (([addresses] | flatten | select("string") | select("match", "[0-9A-Fa-f.:]+\\Z") | list | ipaddr) or [])[:1] %}
{%- do lines.append(address ~ " " ~ id) %}
{%- endfor %}
{%- endfor %}

consul-mine-hosts-file:
  file.blockreplace:
    - name: {{ settings.get("file", "/etc/hosts") | json }}
    - marker_start: "# BEGIN consul-mine"
    - marker_end: "# END consul-mine"
    - content: {{ lines | join("\n") | json }}
    - append_if_not_found: true
    - backup: false
