# Five readers of the mine, written with no thought of hosts that are down.
{%- macro lines(name) %}
{{ name }}:
  file.managed:
    - name: {{ opts.root_dir }}/{{ name }}
    - contents: {{ caller() | trim | json }}
{%- endmacro %}

{%- call lines("backends") %}
{%- for id, address in salt["mine.get"]("roles:web", "address", "grain").items() | sort %}
server {{ id }} {{ address }}
{%- endfor %}
{%- endcall %}

{%- call lines("ensemble") %}
{%- for id, address in salt["mine.get"]("roles:zk", "address", "grain").items() | sort %}
server.{{ loop.index }}={{ address }}
{%- endfor %}
{%- endcall %}

{%- call lines("monitoring") %}
{%- for id, its_grains in salt["mine.get"]("*", "grains.items").items() | sort %}
{{ id }} {{ its_grains.os }} {{ its_grains.roles | join(",") }} {{ its_grains.aisle }}
{%- endfor %}
{%- endcall %}

{%- call lines("ca_bundle") %}
{{ salt["mine.get"]("G@roles:ca and G@aisle:a", "ca_cert", "compound").values() | join }}
{%- endcall %}

{%- call lines("known_hosts") %}
{%- for id, keys in salt["mine.get"]("*", "ssh.host_keys").items() | sort %}
{{ id }} {{ keys["ed25519.pub"] }}
{%- endfor %}
{%- endcall %}
