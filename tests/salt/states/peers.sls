# As a formula that has never heard of Consul would write it.
{%- set peers = salt["mine.get"](pillar.get("tgt", "G@role:web"), "addresses", "compound") %}
from-the-sls:
  file.managed:
    - name: {{ pillar.out }}/sls.json
    - contents: {{ peers | json | json }}

from-a-template:
  file.managed:
    - name: {{ pillar.out }}/template.json
    - source: salt://peers.json.jinja
    - template: jinja
