{%- set asked = salt["mine.get"]("role:web", "addresses", "grain") %}
{%- set file = opts.root_dir ~ "/events" %}
{%- do salt["file.touch"](file) %}
{%- do salt["file.append"](file, dict(data, tag=tag, asked=asked) | json) %}
