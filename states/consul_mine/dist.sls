# Installs from a folder of the files of `make dist`. package.sls includes this.
{%- import "consul_mine/dist.jinja" as dist with context %}
{%- set folder = dist.package.folder.rstrip("/") %}
{%- set download = opts.cachedir ~ "/consul-mine/" ~ dist.file %}

include:
  - .config

{%- if not dist.version %}

consul-mine-package:
  test.fail_without_changes:
    - name: consul_mine:package:folder needs consul_mine:package:version

{%- elif not dist.file %}

consul-mine-package:
  test.fail_without_changes:
    - name: {{ ("consul-mine has no package for " ~ grains.kernel ~ " on " ~ dist.processor) | json }}

{%- else %}

consul-mine-download:
  file.managed:
    - name: {{ download | json }}
    - source: {{ (folder ~ "/" ~ dist.file) | json }}
    {%- if folder is match("(https?|ftp|s3)://") %}
    - source_hash: {{ (folder ~ "/SHA256SUMS") | json }}
    {%- endif %}
    - makedirs: true
    - show_changes: false

consul-mine-package:
  {%- if dist.kind == "tarball" %}
  cmd.run:
    - name: >-
        tar --extract --file {{ download | quote }} --directory / --strip-components 1 --no-same-owner
        --wildcards {% for file in dist.tarball_files %}{{ ("*" ~ file) | quote }} {% endfor %}
        && if [ -d /run/systemd/system ]; then systemctl daemon-reload && systemctl try-restart consul-mine-agent; fi
    - unless: >-
        test "$(/usr/bin/consul-mine-agent --version)" = {{ ("consul-mine-agent " ~ dist.version) | quote }}
  {%- else %}
  pkg.installed:
    - sources:
        - consul-mine: {{ download | json }}
    - refresh: false
    # Under test=True nothing has been downloaded.
    - onlyif: test -e {{ download | quote }}
  {%- endif %}
    # The package starts the agent, which must know its id and its secret grains by then.
    - require:
        - file: consul-mine-config
        - file: consul-mine-download
{%- endif %}
