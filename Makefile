# Each target installs what it needs. test, demo, rehearse and bench use sudo unless you are root.
PREFIX ?= /usr/local
CARGO_TARGET_DIR ?= target

.PHONY: static test lint demo rehearse bench

static:
	CARGO_TARGET_DIR=$(CARGO_TARGET_DIR) packaging/tools/build-static $$(uname -m) dist/cfn-ready

test:
	tests/tools/install test
	tests/tools/run-suite

lint:
	tests/tools/install lint
	tests/tools/lint

demo:
	tests/tools/install demo
	tests/tools/run-trial demo

# ONLY=WORD chooses a fault of the rehearsal, or parts of the benchmark.
rehearse:
	tests/tools/install demo
	tests/tools/run-trial rehearsal $(ONLY)

bench: dist/cfn-ready
	tests/tools/install bench
	CFN_READY_BIN=$(CURDIR)/dist/cfn-ready tests/tools/run-trial bench $(ONLY)

include packaging/packaging.mk
