# Each target sets up what it needs, in .venv/, build/ and .tools/, and redoes only what changed.
PYTHON ?= python3
CONDA ?= micromamba

# Without bytecode, each process that imports PyTorch takes ten seconds to compile it.
unexport PYTHONDONTWRITEBYTECODE

BIN := .venv/bin
JOBS := -n 2 --dist worksteal
INSTALL := $(BIN)/python -m pip install --disable-pip-version-check
CPP := $(shell find cpp -name '*.cpp' -o -name '*.h')
TABLEGEN := $(shell find cpp -name '*.td')

.PHONY: demo test test-drivers test-frontends lint setup build drivers clean
.DELETE_ON_ERROR:

demo: .tools/vulkan/.done build
	$(BIN)/python tools/with_drivers.py $(BIN)/python examples/demo.py

test: drivers build .venv/.test
	$(BIN)/lit --succinct --verbose test
	$(BIN)/pytest $(JOBS)

# ONLY= runs all of KERNEL_TESTS, in place of this slice.
ONLY ?= subgroup or shuffles or all_reduce or test_examples or f8E4M3FN-arithmetic or f32-ternary \
  or round_even or swaps_two or same_bits_alone \
  or long_sum and (f32-rows or f32-columns-static or f32-linear-fma or scan-rows) and not sequential
KERNEL_TESTS := $(addprefix test/python/,kernels tensors pipelines numerics/test_conformance.py \
  numerics/test_known_answers.py runtime/test_devices.py tools/test_examples.py)
pytest_on = TEST_DRIVERS='$(1)' $(BIN)/python tools/with_drivers.py $(BIN)/pytest -q

test-drivers: drivers .tools/intel/.done .tools/lavapipe-25/.done .tools/debian/.done build .venv/.test
	$(call pytest_on,4-lanes intel) $(JOBS) $(KERNEL_TESTS) -k '$(ONLY)'
	$(call pytest_on,16-lanes small) $(JOBS) $(KERNEL_TESTS) -k '$(ONLY)'
	$(call pytest_on,lavapipe-25) test/python/kernels/test_zero_terms.py \
	  test/python/numerics/test_exact_fma.py \
	  test/python/numerics/test_reproducible.py::test_a_small_model_has_the_stored_hash \
	  'test/python/numerics/test_conformance.py::test_sweep[f32-ternary]'
	$(call pytest_on,old-lavapipe) test/python/runtime/test_devices.py -k refused_for_a_fault
	$(call pytest_on,navi21) test/drivers
	$(call pytest_on,polaris10) test/drivers -k 'not vulkan1.2'  # It lacks Float16.

test-frontends: drivers build .venv/.test .tools/frontends/.done
	rm -rf build/frontends
	.tools/frontends/bin/python test/frontends/export.py
	GALLIVM_PERF=nopt .tools/frontends/bin/python -m pytest $(JOBS) test/frontends

lint: .venv/.lint .venv/.test .venv/.dependencies
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	@$(BIN)/clang-format --dry-run -Werror $(CPP)

# All that the tests need. With --jobs=2, the rest downloads while the passes compile.
setup: build drivers $(patsubst %,.tools/%/.done,intel lavapipe-25 debian frontends)

build: .venv/.installed

drivers: .tools/vulkan/.done .tools/opencl/.done

clean:
	rm -rf .venv .tools build dist

.venv/.created:
	$(PYTHON) -m venv .venv
	$(INSTALL) --quiet 'pip>=26.3'
	@touch $@

# The dependency groups of pyproject.toml.
.venv/.build .venv/.lint .venv/.test: .venv/.%: pyproject.toml .venv/.created
	$(INSTALL) --quiet --group $*
	@touch $@

# What the package imports, which mypy reads; nothing is compiled.
.venv/.dependencies: .venv/.build
	$(INSTALL) --quiet --no-build-isolation --only-deps '.[opencl]'
	@touch $@

.venv/build-requirements.txt: .venv/.build
	$(BIN)/python -m scikit_build_core.build requires --type static | \
	  $(BIN)/python -c 'import json, sys; print(*json.load(sys.stdin), sep="\n")' > $@
	$(INSTALL) --quiet --requirement $@

# Without isolation MLIR's headers keep their paths, so build/ stays valid. Without make's
# flags, Ninja takes every core.
.venv/.installed: .venv/build-requirements.txt CMakeLists.txt cpp/CMakeLists.txt $(CPP) $(TABLEGEN)
	@echo 'Compiling the passes. The first time takes about six minutes on two cores.'
	MAKEFLAGS= $(INSTALL) --no-build-isolation --editable '.[opencl]'
	@touch $@

# PyTorch and JAX stay out of .venv/, so that nothing else comes to need them. They see all of it.
SITE := 'import site; print(*site.getsitepackages())'
.tools/frontends/.done: pyproject.toml .venv/.created
	$(PYTHON) -m venv --without-pip $(@D)
	$(BIN)/python -m pip --python $(@D) install --quiet --no-compile --group frontends
	echo "import site; site.addsitedir('$$($(BIN)/python -c $(SITE))')" \
	  > "$$($(@D)/bin/python -c $(SITE))/compiler.pth"
	@touch $@

# conda-forge has no RADV, old lavapipe or SPIRV-Cross. This unpacks Debian's, with the libraries
# that the system lacks; it installs nothing, and needs no root.
APT := apt-get -qq -o Dir::State::Lists="$$PWD/lists" -o Dir::Cache="$$PWD" -o Debug::NoLocking=true
.tools/debian/.done:
	rm -rf $(@D) && mkdir -p $(@D)/lists/partial
	cd $(@D) && $(APT) update && $(APT) download mesa-vulkan-drivers spirv-cross $$( \
	  $(APT) install --simulate --no-install-recommends mesa-vulkan-drivers | \
	  awk '/^Inst lib/ && $$3 !~ /^\[/ {print $$2}')
	cd $(@D) && for package in *.deb; do dpkg --extract $$package . || exit; done && rm -r lists *.deb
	sed -i 's|"/usr/lib/.*/|"|' $(@D)/usr/share/vulkan/icd.d/*.json
	@touch $@

# Separate environments, because the drivers need different versions of the same libraries.
.tools/%/.done: tools/drivers/%.txt
	@command -v '$(CONDA)' > /dev/null || { \
	  echo 'The test drivers come from conda-forge, but $(CONDA) is not installed.'; \
	  echo 'Install micromamba, or name another tool: make $(MAKECMDGOALS) CONDA=conda'; exit 1; } >&2
	rm -rf $(@D)
	'$(CONDA)' create --quiet --yes --prefix "$$PWD/$(@D)" --override-channels --channel conda-forge --file $<
	@touch $@
