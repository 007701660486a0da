# Three readers that a missing host would harm, written with no thought of hosts that are down.
ca-certificate:
  file.managed:
    - name: {{ pillar.out }}/ca.pem
    - contents: {{ salt["mine.get"]("web2", "ca_cert")["web2"] | json }}

ensemble:
  file.managed:
    - name: {{ pillar.out }}/zoo.cfg
    - contents:
{%- for id, addresses in salt["mine.get"]("web*", "addresses") | dictsort | reverse %}
        - server.{{ loop.index }}={{ addresses | first }}
{%- endfor %}

known-hosts:
  file.managed:
    - name: {{ pillar.out }}/known_hosts
    - contents:
{%- for id, key in salt["mine.get"]("*", "host_key") | dictsort %}
        - {{ id }} {{ key }}
{%- endfor %}
