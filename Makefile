# Each target installs what it needs. test, demo, rehearse and bench use sudo unless you are root.
PREFIX ?= /usr/local
CARGO_TARGET_DIR ?= target
MACHINES ?= x86_64 aarch64
SOURCES := Cargo.toml Cargo.lock .cargo/config.toml $(shell find src crates -type f -not -path 'crates/testbed/*' -not -path 'crates/fuzz/*') $(wildcard units/*)

.PHONY: static test test-all simulate fuzz mutants lint demo rehearse bench installable install uninstall dist check-packaging check-dist

static:
	CARGO_TARGET_DIR=$(CARGO_TARGET_DIR) scripts/release/build-static $$(uname -m) dist/cfn-ready

test:
	scripts/install test
	scripts/run-suite

# These four take long, and are not part of CI.
test-all:
	OLDER_RELEASES=true $(MAKE) test

simulate:
	CARGO_PROFILE_DEV_OPT_LEVEL=2 CFN_READY_HISTORIES=100000 cargo test --locked -p cfn-ready-etcd --lib lags_by_seconds
	CARGO_PROFILE_DEV_OPT_LEVEL=2 CFN_READY_HISTORIES=1000000 cargo test --locked -p cfn-ready --lib simulation

fuzz:
	command -v cargo-fuzz >/dev/null || cargo install --locked cargo-fuzz
	scripts/fuzz

mutants:
	command -v cargo-mutants >/dev/null || cargo install --locked cargo-mutants
	cargo mutants --package cfn-ready-etcd --file 'crates/etcd/src/rules/*.rs' --output $(CARGO_TARGET_DIR) -- --lib rules::

lint:
	scripts/install lint
	scripts/lint

demo:
	scripts/install demo
	scripts/run-trial demo

# ONLY=WORD chooses scenarios of the rehearsal, or parts of the benchmark.
rehearse:
	scripts/install demo
	scripts/run-trial rehearsal $(ONLY)

bench: dist/cfn-ready
	scripts/install bench
	CFN_READY_BIN=$(CURDIR)/dist/cfn-ready scripts/run-trial bench $(ONLY)

# These two are files, so that `sudo make install` after `make installable` runs no cargo.
dist/cfn-ready: $(SOURCES)
	$(MAKE) static

dist/share/cfn-ready.1: $(SOURCES) scripts/release/manual.rs scripts/release/notices.py
	CARGO_TARGET_DIR=$(CARGO_TARGET_DIR) scripts/release/generate dist/share

BINARY ?= dist/cfn-ready
SHARE ?= dist/share
installable: $(BINARY) $(SHARE)/cfn-ready.1

install: installable
	scripts/release/stage "$(BINARY)" "$(SHARE)" "$(DESTDIR)" "$(PREFIX)"

uninstall:
	scripts/release/stage --remove "$(DESTDIR)" "$(PREFIX)"

dist:
	scripts/install pack
	CARGO_TARGET_DIR=$(CARGO_TARGET_DIR) scripts/release/generate dist/share
	rm -rf dist/release
	set -e; for machine in $(MACHINES); do \
	  CARGO_TARGET_DIR=$(CARGO_TARGET_DIR) scripts/release/build-static $$machine dist/$$machine/cfn-ready; \
	  FORMATS='bare symbols archive deb rpm sysext' scripts/release/pack $$machine dist/$$machine/cfn-ready dist/share dist/release; \
	done
	scripts/release/pack-cdk dist/share dist/release $(foreach machine,$(MACHINES),$(machine)=dist/$(machine)/cfn-ready)

check-packaging:
	scripts/install check-packaging
	CARGO_TARGET_DIR=$(CARGO_TARGET_DIR) scripts/checks/check-packaging

# Checks what `make dist` left in dist/release.
check-dist:
	scripts/install check-dist
	CARGO_TARGET_DIR=$(CARGO_TARGET_DIR) scripts/checks/check-dist dist/release $(MACHINES)
