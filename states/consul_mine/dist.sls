# Installs from a folder of the files of `make dist`, or an rpm that zypper cannot check. package.sls includes this.
{%- import "consul_mine/dist.jinja" as dist with context %}
{%- set download = opts.cachedir ~ "/consul-mine/" ~ dist.name %}

include:
  - .config

{%- if dist.is_used and not dist.version %}

consul-mine-package:
  test.fail_without_changes:
    - name: consul_mine:package:folder needs consul_mine:package:version

{%- elif not dist.source %}

consul-mine-package:
  test.fail_without_changes:
    - name: {{ ("consul-mine has no package for " ~ grains.kernel ~ " on " ~ dist.processor) | json }}

{%- else %}

consul-mine-download:
  file.managed:
    - name: {{ download | json }}
    - source: {{ dist.source | json }}
    {%- if dist.source is match("(https?|ftp|s3)://") %}
    - source_hash: {{ (dist.place ~ "/SHA256SUMS") | json }}
    {%- endif %}
    - makedirs: true
    - show_changes: false
{%- if dist.sha256 %}
{%- set check = "echo " ~ (dist.sha256 ~ "  " ~ download) | quote ~ " | sha256sum --check" %}

# Salt checks a source_hash only for a download, and not for salt:// or a path.
consul-mine-download-check:
  cmd.run:
    - name: {{ check | json }}
    - unless: {{ check | json }}
    - require:
        - file: consul-mine-download
{%- endif %}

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
    {%- if dist.sha256 %}
    - skip_verify: true
    {%- endif %}
    # Under test=True nothing has been downloaded.
    - onlyif: test -e {{ download | quote }}
  {%- endif %}
    # The package starts the agent, which must know its id and its secret grains by then.
    - require:
        - file: consul-mine-config
        - file: consul-mine-download
        {%- if dist.sha256 %}
        - cmd: consul-mine-download-check
        {%- endif %}
{%- endif %}
