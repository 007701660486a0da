# `consul_mine`, for a top file whose other states read the mine. Put it first there.
#
# Salt renders every SLS file before it runs any state, and in consul mode a mine.get needs the
# package. So on a host that lacks it, this applies `consul_mine` while it is being rendered.
{%- if not salt["cmd.has_exec"]("consul-mine") and not opts.test %}
  {%- set settings = {"consul_mine": salt["pillar.get"]("consul_mine") or {}} %}
  {%- set states = salt["state.sls"]("consul_mine", saltenv=saltenv, pillar=settings, concurrent=True) %}
  {%- if states is not mapping %}
    {{- raise("consul_mine could not be installed: " ~ states) }}
  {%- endif %}
  {%- for state in states.values() | sort(attribute="__run_num__") if not state.result %}
    {%- set cause = state.changes.get("stderr") or state.comment %}
    {{- raise("consul_mine could not be installed: " ~ state.get("name") ~ ": " ~ cause) }}
  {%- endfor %}
{%- endif %}

include:
  - consul_mine
