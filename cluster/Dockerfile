# docker-compose.yml has the defaults.
ARG BASE_IMAGE
ARG CONSUL_IMAGE
ARG RUST_IMAGE

FROM ${BASE_IMAGE} AS salt
ENV PATH=/opt/cluster/bin:/opt/salt/bin:/usr/local/bin:/usr/sbin:/usr/bin \
    UV_PYTHON=/opt/salt UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1 \
    CONSUL_HTTP_ADDR=https://127.0.0.1:8501 \
    CONSUL_HTTP_TOKEN_FILE=/secrets/token \
    CONSUL_CACERT=/secrets/ca.pem \
    CONSUL_CLIENT_CERT=/secrets/cert.pem \
    CONSUL_CLIENT_KEY=/secrets/key.pem
# Salt does without timelib, which would need a compiler.
RUN export DEBIAN_FRONTEND=noninteractive \
    && apt-get update -qq \
    && apt-get install -qq --yes --no-install-recommends \
      ca-certificates iproute2 procps python3-venv supervisor \
    && python3 -m venv /opt/salt \
    && pip install --quiet --no-cache-dir uv==0.13.15 \
    && echo timelib | uv pip install --quiet --excludes - salt==3008.4 \
    && rm -rf /var/lib/apt/lists/*

FROM ${CONSUL_IMAGE} AS consul

FROM ${RUST_IMAGE} AS programs
COPY . /source
# The tests give an image that has the programs already.
RUN test -d /programs || { \
      cd /source \
      && cargo build --release --locked --package consul-mine --package consul-mine-agent \
      && install -D -t /programs target/release/consul-mine target/release/consul-mine-agent; \
    }

# Gathered here, because a step costs far more on top of the large image.
FROM scratch AS files
COPY --from=consul /bin/consul /usr/local/bin/
COPY --from=programs /programs /usr/local/bin/
COPY cluster /opt/cluster
COPY LICENSE /opt/
COPY saltext /opt/saltext
COPY states /opt/states

FROM salt
COPY --from=files / /
RUN uv pip install --quiet --no-deps /opt/saltext
