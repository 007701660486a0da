{%- for host in salt["saltutil.runner"]("mine.get", tgt="G@role:web and (", fun="addresses", tgt_type="compound") %}
step-{{ loop.index }}:
  test.nop: []
{%- endfor %}
