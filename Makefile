PYTHON ?= python3
TOOLS := .tools
VENV := $(TOOLS)/python/bin
UV := $(VENV)/uv --quiet --system-certs
SALT_3006 := salt==3006.29
SALT_3008 := salt==3008.4 saltext-consul
PYTHON_3006 ?= $(PYTHON)
PYTHON_3008 ?= $(PYTHON)
SALTS := $(TOOLS)/salt3006/.installed $(TOOLS)/salt3008/.installed
RELEASE := 743639b

# Python keeps what it compiles, and not in Salt's folders, which Salt's loader lists many times for each job.
unexport PYTHONDONTWRITEBYTECODE
export PYTHONPYCACHEPREFIX := $(abspath $(TOOLS))/pycache

# The tests run the programs that `cargo test` builds anyway, which saves a whole optimised build.
ON_DEBUG_BUILD := CONSUL_MINE_BIN=$(CURDIR)/target/debug
PYTEST := $(ON_DEBUG_BUILD) $(VENV)/pytest

.PHONY: build demo test prepare debug-build system-packages lint test-rust test-unit test-e2e test-salt
.PHONY: test-release released wheel bench consul clean

build:
	cargo build --release --locked

demo: build consul
	@$(PYTHON) tests/demo.py

test: test-rust test-unit lint test-e2e test-salt

# `make test` works in parallel, on any other target that is named beside it too. The checks that only compute take
# what time the suites with daemons leave. Those take turns: on two cores, the cluster's tests and the end-to-end
# tests starve each other until requests time out.
ifneq ($(filter test,$(MAKECMDGOALS)),)
MAKEFLAGS += --jobs --output-sync
lint: test-rust
test-e2e: $(filter test-cluster,$(MAKECMDGOALS))
test-salt test-packages: test-e2e
endif
ifneq ($(filter test-packages,$(MAKECMDGOALS)),)
test-salt: NETWORK := scripts/own-network
endif

prepare: debug-build system-packages consul $(VENV)/.installed $(SALTS) $(TOOLS)/tofu/.installed

debug-build:
	cargo build --workspace --all-targets --locked

system-packages:
	scripts/need-packages ansible-inventory=ansible-core prometheus haproxy ip=iproute2 curl git ssh=openssh-client \
	  readelf=binutils /usr/bin/time=time

lint: $(VENV)/.installed
	cargo fmt --all --check
	$(VENV)/ruff check
	$(VENV)/ruff format --check
	nice $(VENV)/mypy
	nice cargo clippy --workspace --all-targets --locked -- -D warnings

test-rust: debug-build
	nice cargo test --workspace --all-targets --locked

test-unit: $(VENV)/.installed $(TOOLS)/salt3008/.installed
	$(PYTEST) tests/unit

# These mostly wait for sessions to expire, so they run wider than the machine has cores.
test-e2e: prepare
	$(PYTEST) tests/e2e -n 6 --dist worksteal

test-salt: prepare wheel
	$(NETWORK) $(PYTEST) tests/salt -n 4 --dist loadgroup

# What takes too long for every change: the last release beside this one, `cargo install`, and `make dist`.
test-release: prepare cluster-image released dist
	scripts/need-packages qemu-aarch64=qemu-user /usr/aarch64-linux-gnu/lib/libc.so.6=libc6-arm64-cross
	$(PYTEST) tests/release -n 2 -o timeout=1800

released: $(TOOLS)/released/$(RELEASE)

$(TOOLS)/released/$(RELEASE):
	rm -rf $(@D) && mkdir -p $(@D)
	git archive $(RELEASE) | tar -x -C $(@D)
	cd $(@D) && cargo build --release --locked
	touch $@

wheel: $(VENV)/.installed
	rm -rf saltext/build dist/saltext_consul_mine-*.whl
	$(VENV)/pip wheel --quiet --no-deps --wheel-dir dist ./saltext

bench: build released consul $(SALTS)
	@scripts/need-packages /usr/bin/time=time
	@PYTHONPATH=tests $(PYTHON) -m bench $(BENCH_FLAGS)

consul:
	@scripts/install-consul $(TOOLS)/bin

$(VENV)/uv:
	$(PYTHON) -m venv $(TOOLS)/python
	$(VENV)/pip install --quiet uv==0.13.15

$(VENV)/.installed: tests/requirements.txt | $(VENV)/uv
	$(UV) pip install --python $(VENV)/python --requirement $<
	touch $@

# Salt does without timelib, which would need Python's headers.
$(TOOLS)/salt%/.installed: | $(VENV)/uv
	$(UV) venv --clear --no-python-downloads --python $(PYTHON_$*) $(@D)
	echo timelib | $(UV) pip install --python $(@D) --excludes - $(SALT_$*)
	touch $@

# With no conda, the Terraform recipe is checked against its protocol alone.
$(TOOLS)/tofu/.installed:
	if conda=$$(command -v micromamba || command -v conda); then \
	  flock $(TOOLS) $$conda create --yes --quiet --prefix $(abspath $(@D)) --override-channels --channel conda-forge \
	    opentofu=1.11.5 terraform-provider-external=2.4.0 && touch $@; \
	fi

$(shell mkdir -p $(TOOLS))

clean:
	rm -rf target dist $(TOOLS)

include cluster/cluster.mk
include packaging/packaging.mk
