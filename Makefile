PYTHON ?= python3
TOOLS := .tools
VENV := $(TOOLS)/python/bin
SALT_3006 := salt==3006.29
SALT_3008 := salt==3008.4 saltext-consul
PYTHON_3006 := $(PYTHON)
PYTHON_3008 := $(PYTHON)
SALTS := $(TOOLS)/salt3006/.installed $(TOOLS)/salt3008/.installed
RELEASE := 35fd971

# The tests run the programs that `cargo test` builds anyway, which saves a whole optimised build.
PYTEST := CONSUL_MINE_BIN=$(CURDIR)/target/debug $(VENV)/pytest

.PHONY: build demo test prepare debug-build system-packages lint test-rust test-unit test-e2e test-salt
.PHONY: test-release released wheel bench consul clean

build:
	cargo build --release --locked

demo: build consul
	@$(PYTHON) tests/demo.py

# Downloads go on while the compiler works, and the linters run while the end-to-end tests wait for sessions.
# BESIDE_SALT names another target to run while Salt's tests wait.
test:
	$(MAKE) -j prepare
	$(MAKE) test-rust test-unit
	$(MAKE) -j2 --output-sync lint test-e2e
	$(MAKE) -j2 --output-sync test-salt $(BESIDE_SALT)

prepare: debug-build system-packages consul $(VENV)/.installed $(SALTS) $(TOOLS)/tofu/.installed

debug-build:
	cargo build --workspace --all-targets --locked

system-packages:
	scripts/need-packages ansible-inventory=ansible-core prometheus haproxy ip=iproute2 curl git ssh=openssh-client \
	  readelf=binutils /usr/bin/time=time $(MORE_PACKAGES)

lint: $(VENV)/.installed
	cargo fmt --all --check
	$(VENV)/ruff check
	$(VENV)/ruff format --check
	nice $(VENV)/mypy
	nice cargo clippy --workspace --all-targets --locked -- -D warnings

test-rust:
	cargo test --workspace --all-targets --locked

test-unit: $(VENV)/.installed $(TOOLS)/salt3008/.installed
	$(PYTEST) tests/unit

# These mostly wait for sessions to expire, so they run wider than the machine has cores.
test-e2e: prepare
	$(PYTEST) tests/e2e -n 6 --dist worksteal

test-salt: prepare wheel
	$(PYTEST) tests/salt -n 2 --dist loadgroup

# What takes too long for every change: the last release beside this one, `cargo install`, and `make dist`.
test-release: prepare released dist
	scripts/need-packages mmdebstrap qemu-aarch64=qemu-user /usr/aarch64-linux-gnu/lib/libc.so.6=libc6-arm64-cross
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

$(VENV)/.installed: tests/requirements.txt
	$(PYTHON) -m venv $(TOOLS)/python
	$(VENV)/pip install --quiet --requirement $<
	touch $@

# Python compiles what is imported, which is a tenth of Salt. The C compiler is for timelib, which Salt hardly uses.
$(TOOLS)/salt%/.installed:
	$(PYTHON_$*) -m venv $(@D)
	CFLAGS=-O0 $(@D)/bin/pip install --quiet --no-compile $(SALT_$*)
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
