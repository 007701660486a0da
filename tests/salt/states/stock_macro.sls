{%- from "consul_mine/stock.jinja" import mine_get %}
{%- set answers = [] %}
{%- for question in salt["file.read"](pillar.out ~ "/questions.json") | load_json %}
{%- do answers.append(mine_get(*question) | load_json) %}
{%- endfor %}
answers:
  file.managed:
    - name: {{ pillar.out }}/answers.json
    - contents: {{ answers | json(sort_keys=False) | json }}
