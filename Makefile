# Each target installs what it needs. test, demo, rehearse and bench use sudo unless you are root.
PREFIX ?= /usr/local
TARGET ?= $(shell rustc --print host-tuple)
CARGO_TARGET_DIR ?= target

.PHONY: static test lint demo rehearse bench

# Only the last link differs from `cargo build --release`, so the two share their dependencies.
static:
	cargo rustc --locked --release --bin cfn-ready -- -C target-feature=+crt-static
	install -D $(CARGO_TARGET_DIR)/release/cfn-ready dist/cfn-ready

test:
	tests/tools/install test
	tests/tools/run-suite

lint:
	tests/tools/install lint
	tests/tools/lint
