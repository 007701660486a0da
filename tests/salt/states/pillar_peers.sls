asked:
  module: {{ salt["mine.get"]("role:web", "addresses", "grain") | json }}
  runner: {{ salt["saltutil.runner"]("mine.get", tgt="role:web", fun="addresses", tgt_type="grain") | json }}
  restricted: {{ salt["mine.get"]("*", "secret") | json }}
