PYTHON ?= python3
TOOLS := .tools
VENV := $(TOOLS)/python/bin
SALT_3006 := salt==3006.29
SALT_3008 := salt==3008.4 saltext-consul
SALTS := $(TOOLS)/salt3006/.installed $(TOOLS)/salt3008/.installed

.PHONY: build demo test lint test-rust test-e2e test-salt wheel bench consul clean

build:
	cargo build --release --locked

demo: build consul
	@$(PYTHON) tests/demo.py

test: lint test-rust test-e2e test-salt

lint: $(VENV)/.installed
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	$(VENV)/ruff check
	$(VENV)/ruff format --check
	$(VENV)/mypy

test-rust:
	cargo test --workspace --locked

# These mostly wait for sessions to expire, so they run wider than the machine has cores.
test-e2e: build consul $(VENV)/.installed $(SALTS)
	scripts/need-packages ansible-inventory=ansible-core prometheus haproxy ip=iproute2 curl
	$(VENV)/pytest tests/e2e -n 6 --dist worksteal

test-salt: build consul wheel $(VENV)/.installed $(SALTS)
	scripts/need-packages haproxy git
	$(VENV)/pytest tests/salt -n 2 --dist loadgroup

wheel: $(VENV)/.installed
	rm -rf saltext/build dist/saltext_consul_mine-*.whl
	$(VENV)/pip wheel --quiet --no-deps --wheel-dir dist ./saltext

bench: build consul $(SALTS)
	@scripts/need-packages /usr/bin/time=time
	@PYTHONPATH=tests $(PYTHON) -m bench $(BENCH_FLAGS)

consul:
	@scripts/install-consul $(TOOLS)/bin

$(VENV)/.installed: tests/requirements.txt
	$(PYTHON) -m venv $(TOOLS)/python
	$(VENV)/pip install --quiet --requirement $<
	touch $@

$(TOOLS)/salt%/.installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet $(SALT_$*)
	touch $@

clean:
	rm -rf target dist $(TOOLS)

include cluster/cluster.mk
include packaging/packaging.mk
