{%- set module = salt["mine.get"]("role:web", "addresses", "grain") %}
{%- set runner = salt["saltutil.runner"]("mine.get", arg=["role:web", "addresses", "grain"]) %}
from-an-orchestration:
  file.managed:
    - name: {{ pillar.out }}/orchestration.json
    - contents: {{ {"module": module, "runner": runner} | json | json }}
