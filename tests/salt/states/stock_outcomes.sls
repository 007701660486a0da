{#- For each question, the macro's answer, or the text of its error. #}
{%- set template = '{% from "consul_mine/stock.jinja" import mine_get %}{{ mine_get(**question) }}' %}
{%- set outcomes = [] %}
{%- for question in salt["file.read"](pillar.out ~ "/questions.json") | load_json %}
{%- set outcome = salt["test.try"](
      "file.apply_template_on_contents",
      return_try_exception=True,
      contents=template,
      template="jinja",
      context={"question": question},
      defaults={},
      saltenv="base",
) %}
{%- do outcomes.append(outcome | load_json if outcome is string else (outcome | string).splitlines()[0]) %}
{%- endfor %}
outcomes:
  file.managed:
    - name: {{ pillar.out }}/outcomes.json
    - contents: {{ outcomes | json | json }}
