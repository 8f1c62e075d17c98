# Each target sets up what it needs, in .venv/, build/ and .tools/, and redoes only what changed.
PYTHON ?= python3
CONDA ?= micromamba

BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --disable-pip-version-check
CPP := $(shell find cpp -name '*.cpp' -o -name '*.h')
TABLEGEN := $(shell find cpp -name '*.td')

.PHONY: demo test test-frontends lint build drivers clean
.DELETE_ON_ERROR:

demo: .tools/vulkan/.done build
	$(BIN)/python tools/with_drivers.py $(BIN)/python examples/demo.py

test: drivers build .venv/.test
	$(BIN)/lit --succinct --verbose test
	$(BIN)/pytest -n 2

test-frontends: drivers build .venv/.test .tools/frontends/.done
	rm -rf build/frontends
	.tools/frontends/bin/python test/frontends/export.py
	$(BIN)/pytest -n 2 test/frontends

lint: .venv/.lint .venv/.test build
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	@$(BIN)/clang-format --dry-run -Werror $(CPP)

build: .venv/.installed

drivers: .tools/vulkan/.done .tools/opencl/.done

clean:
	rm -rf .venv .tools build dist

.venv/.created:
	$(PYTHON) -m venv .venv
	$(INSTALL) --quiet 'pip>=25.1'
	@touch $@

# The dependency groups of pyproject.toml.
.venv/.build .venv/.lint .venv/.test: .venv/.%: pyproject.toml .venv/.created
	$(INSTALL) --quiet --group $*
	@touch $@

.venv/build-requirements.txt: .venv/.build
	$(BIN)/python -m scikit_build_core.build requires --type static | \
	  $(BIN)/python -c 'import json, sys; print(*json.load(sys.stdin), sep="\n")' > $@
	$(INSTALL) --quiet --requirement $@

# Without isolation MLIR's headers keep their paths, so build/ stays valid.
.venv/.installed: .venv/build-requirements.txt CMakeLists.txt cpp/CMakeLists.txt $(CPP) $(TABLEGEN)
	@echo 'Compiling the passes. The first time takes about five minutes on two cores.'
	$(INSTALL) --no-build-isolation --editable '.[opencl]'
	@touch $@

# PyTorch and JAX stay out of .venv/, so that nothing else comes to need them.
.tools/frontends/.done: pyproject.toml .venv/.created
	$(PYTHON) -m venv --without-pip $(@D)
	$(BIN)/python -m pip --python $(@D) install --quiet --no-compile --group frontends
	$(BIN)/python -m pip --python $(@D) install --quiet --no-compile --group torch-mlir --no-deps
	@touch $@

# Two environments, because the drivers need different versions of the same libraries.
.tools/%/.done: tools/drivers/%.txt
	@command -v '$(CONDA)' > /dev/null || { \
	  echo 'The test drivers come from conda-forge, but $(CONDA) is not installed.'; \
	  echo 'Install micromamba, or name another tool: make $(MAKECMDGOALS) CONDA=conda'; exit 1; } >&2
	rm -rf $(@D)
	'$(CONDA)' create --quiet --yes --prefix "$$PWD/$(@D)" --override-channels --channel conda-forge --file $<
	@touch $@
