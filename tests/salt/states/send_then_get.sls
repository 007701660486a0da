{%- set seen = [] %}
{%- for round in range(3) %}
{%- do salt["mine.send"]("open", round, mine_function="test.echo") %}
{%- do salt["mine.send"]("closed", round, mine_function="test.echo", allow_tgt="web*") %}
{%- do seen.append(salt["mine.get"]("web1", "open,closed")) %}
{%- endfor %}
{%- do salt["mine.delete"]("open") %}
{%- do salt["mine.delete"]("closed") %}
{%- do seen.append(salt["mine.get"]("web1", "open,closed")) %}
seen:
  file.managed:
    - name: {{ pillar.out }}/seen.json
    - contents: {{ seen | json | json }}
