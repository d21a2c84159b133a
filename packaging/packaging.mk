# Included by the Makefile, which defines PREFIX, CARGO_TARGET_DIR and `static`.
MACHINES ?= x86_64 aarch64
SOURCES := Cargo.toml Cargo.lock $(shell find src -name '*.rs')

.PHONY: installable install uninstall dist check-packaging check-dist

# These two are files, so that `sudo make install` after `make installable` runs no cargo.
dist/cfn-ready: $(SOURCES)
	$(MAKE) static

dist/share/cfn-ready.1: $(SOURCES) packaging/tools/manual.rs packaging/tools/notices.py
	CARGO_TARGET_DIR=$(CARGO_TARGET_DIR) packaging/tools/generate dist/share

BINARY ?= dist/cfn-ready
SHARE ?= dist/share
installable: $(BINARY) $(SHARE)/cfn-ready.1

install: installable
	packaging/tools/stage "$(BINARY)" "$(SHARE)" "$(DESTDIR)" "$(PREFIX)"

uninstall:
	packaging/tools/stage --remove "$(DESTDIR)" "$(PREFIX)"

dist:
	packaging/tools/install pack
	CARGO_TARGET_DIR=$(CARGO_TARGET_DIR) packaging/tools/generate dist/share
	rm -rf dist/release
	set -e; for machine in $(MACHINES); do \
	  CARGO_TARGET_DIR=$(CARGO_TARGET_DIR) packaging/tools/build-static $$machine dist/$$machine/cfn-ready; \
	  packaging/tools/pack $$machine dist/$$machine/cfn-ready dist/share dist/release; \
	done

check-packaging:
	packaging/tools/install check-packaging
	CARGO_TARGET_DIR=$(CARGO_TARGET_DIR) packaging/checks/check-packaging

# Checks what `make dist` left in dist/release.
check-dist:
	packaging/tools/install check-dist
	CARGO_TARGET_DIR=$(CARGO_TARGET_DIR) packaging/checks/check-dist dist/release $(MACHINES)
