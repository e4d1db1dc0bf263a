# This file keeps to GNU Make 3.81, which macOS ships.

# Empty means one that suits: see .ci/make-venv.
PYTHON ?=
VENV := .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
MARKS := not slow
LIBRARY := tests/unit/library/backends tests/unit/library/core tests/unit/library/keras tests/integration/library
FRAMEWORKS := tests/integration/frameworks
UNIT_TENSORFLOW := tests/unit/library/backends tests/unit/library/keras tests/unit/agent/plain_scripts/test_formats.py
TRAINING := tests/integration/library tests/released/library
KERAS := tests/integration/library/keras
JOBS := tests/integration/operator tests/integration/pod
SAMPLE := tests/integration/library/backends/test_variants.py::test_a_run_resumes_with_its_bits
ON_VARIANTS := $(LIBRARY)

# Or each of the tests' many processes compiles the sources again.
unexport PYTHONDONTWRITEBYTECODE

# No framework has wheels for Intel Macs.
ifeq ($(shell uname -sm),Darwin x86_64)
EXTRAS := operator,dev
else
EXTRAS := operator,dev,tensorflow,torch,jax,models
endif

# The tests off the cluster need Linux, and some of their programs come from apt.
CONTAINER := $(shell test "$$(uname)" = Linux && command -v apt-get >/dev/null || echo true)

.PHONY: demo test test-on-cluster test-off-cluster test-fast test-full test-xla test-two-devices
.PHONY: test-keras test-training test-pod test-operator test-rest test-unit test-unit-tensorflow test-unit-no-framework
.PHONY: test-frameworks test-gpu
.PHONY: chaos bench picture docs test-library lint format crds lock

demo: $(VENV)/.command  ## Train on a local cluster that loses a node and gets it back. ARGS=--keep leaves it running.
	$(BIN)/keepstep demo $(ARGS)

test: $(VENV)/.development  ## Linters, and the unit, integration and end-to-end tests.
	$(MAKE) --keep-going $(SIDE_BY_SIDE) lint test-on-cluster test-off-cluster

test-fast: $(VENV)/.development  ## Linters and unit tests.
	$(MAKE) --keep-going $(SIDE_BY_SIDE) lint test-unit

test-full: lint  ## Everything, the slow cases too.
	$(MAKE) --keep-going MARKS= test-off-cluster test-on-cluster

test-on-cluster: $(VENV)/.development
	$(BIN)/pytest -m "$(MARKS)" tests/e2e

ifeq ($(CONTAINER),true)
test-off-cluster test-unit:
	.ci/in-container $@ "MARKS=$(MARKS)"
else
# Most targets wait half of the time, so five of them fill two cores. The longest come first.
# Docker's virtual machine has no room for that.
SIDE_BY_SIDE := --jobs=5 --output-sync=target

test-off-cluster: ON_VARIANTS = $(if $(MARKS),$(SAMPLE),$(LIBRARY))
test-off-cluster: test-pod test-keras test-operator test-training test-rest test-frameworks test-unit test-xla test-two-devices

test-unit: test-unit-no-framework test-unit-tensorflow
endif

test-keras: $(VENV)/.development
	$(BIN)/pytest -m "$(MARKS)" $(KERAS)

test-training: $(VENV)/.development
	$(BIN)/pytest -m "$(MARKS)" $(TRAINING) --ignore=$(KERAS)

test-pod test-operator: $(VENV)/.development
	$(BIN)/pytest -m "$(MARKS)" tests/integration/$(@:test-%=%)

test-rest: $(VENV)/.development
	$(BIN)/pytest -m "$(MARKS)" $(addprefix --ignore=,tests/unit tests/e2e tests/gpu $(TRAINING) $(JOBS) $(FRAMEWORKS))

test-unit-no-framework: $(VENV)/.development
	$(BIN)/pytest -m "$(MARKS)" --variant=no-framework tests/unit $(addprefix --ignore=,$(UNIT_TENSORFLOW))

test-unit-tensorflow: $(VENV)/.development
	$(BIN)/pytest -m "$(MARKS)" $(UNIT_TENSORFLOW)

test-frameworks: $(VENV)/.development
	$(BIN)/pytest -m "$(MARKS)" $(FRAMEWORKS)

# The machine's own PyTorch and JAX are those that fit its driver. Workers share the one GPU.
GPU_PYTHON ?= python3
ON_A_GPU := PYTHONPATH=$(CURDIR)/client:$(CURDIR)/worker_image:$$PYTHONPATH XLA_PYTHON_CLIENT_PREALLOCATE=false $(GPU_PYTHON)
GPU_TESTS := $(ON_A_GPU) -m pytest --confcutdir=$(FRAMEWORKS) -k "not tensorflow and not pretrained" $(ARGS)
test-gpu:  ## PyTorch and JAX on a GPU: their tests, the drill on real models, and what they cost. See CONTRIBUTING.md.
	$(GPU_TESTS) tests/gpu $(FRAMEWORKS)
	$(ON_A_GPU) -m bench.gpu

test-xla test-two-devices: $(VENV)/.development  ## The library's tests as with a GPU's XLA, or with two GPUs in a worker.
	$(BIN)/pytest --variant=$(@:test-%=%) $(ON_VARIANTS)

chaos: $(VENV)/.development  ## A job goes through 32 mixed faults on the local cluster, and an elastic one through 10. Optional: SEED=7 FAULTS=60
	CHAOS_SEED=$(SEED) CHAOS_FAULTS=$(FAULTS) $(BIN)/pytest --capture=no --tb=short tests/e2e/test_chaos.py -k test_the_soak

bench: $(VENV)/.development  ## The benchmarks of docs/reference/performance.md. Optional: CASE=eviction RUNS=3 TRACES=../bamboo/traces
	@$(INSTALL) --editable '.[bench]'
	$(BIN)/python -m bench $(CASE) $(if $(RUNS),--runs $(RUNS)) $(if $(TRACES),--traces $(TRACES))

picture: $(VENV)/.development  ## Draw docs/images/watch.svg and page.png again, on the local cluster.
	$(BIN)/keepstep local up
	eval "$$($(BIN)/keepstep local env)" && $(BIN)/python -m bench.watch_picture docs/images/watch.svg
	eval "$$($(BIN)/keepstep local env)" && $(BIN)/python -m bench.page.picture docs/images/page.png

docs: $(VENV)/.development  ## Build the manual as a site, in build/site.
	$(BIN)/mkdocs build

test-library:  ## The library's tests on other versions: PYTHON=python3.10 WITH="tensorflow==2.16.2 tf-keras==2.16.0"
	.ci/make-venv $(VENV)-library $(PYTHON)
	$(VENV)-library/bin/pip install --quiet $(WITH) --editable '.[tensorflow]' hypothesis pytest pytest-timeout
	$(VENV)-library/bin/pytest $(LIBRARY) --confcutdir tests/integration/library \
		-k "not slow or test_tf_keras"

lint: $(VENV)/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform darwin --cache-dir .mypy_cache/darwin
	$(BIN)/lint-imports

format: $(VENV)/.development
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

crds: $(VENV)/.development  ## Write the CRDs and their reference again from the typed models.
	$(BIN)/python -m keepstep_operator.resource.crd crds charts/keepstep/files
	$(BIN)/python -m keepstep_operator.resource.reference docs/reference/fields.md

# Each image has a lock of its own, so that a new linter does not rebuild TensorFlow's layer.
LOCK := $(BIN)/uv pip compile --quiet --no-header --no-annotate --universal
# NVIDIA's libraries decide a GPU's bits. To take newer ones, empty their lock first.
CUDA_LOCK := $(filter-out --universal,$(LOCK)) --python-platform x86_64-manylinux_2_28 --python-version 3.11
extra = $(BIN)/python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['optional-dependencies']['$(1)'], sep='\n')"
lock: | $(BIN)/pip  ## Pin the dependencies again, and check that each platform has wheels for them.
	$(INSTALL) uv
	$(LOCK) --python-version 3.10 --all-extras pyproject.toml -o constraints.txt
	$(call extra,operator) | $(LOCK) --python-version 3.11 -c constraints.txt - -o operator/requirements.txt
	$(call extra,tensorflow) | $(LOCK) --python-version 3.10 -c constraints.txt - -o worker_image/requirements.txt
	echo 'tensorflow[and-cuda]' | $(CUDA_LOCK) -c worker_image/requirements.txt -c worker_image/requirements-cuda.txt - \
		| grep '^nvidia-' >$(VENV)/cuda.lock && mv $(VENV)/cuda.lock worker_image/requirements-cuda.txt
	printf '%s\n' flax jax optax safetensors tensorboard | $(LOCK) --python-version 3.11 - -o examples/jax-flax/requirements.txt
	printf '%s\n' accelerate numpy safetensors tensorboard torch transformers | $(LOCK) --python-version 3.11 -c constraints.txt - \
		| grep -v -E '^(cuda-|nvidia-|triton=)' >$(VENV)/torch.lock && mv $(VENV)/torch.lock examples/torch/requirements.txt
	printf '%s\n' cloudpickle psutil pyyaml 'setuptools<80' 'tensorflow==2.15.*' \
		| $(LOCK) --python-version 3.11 - -o examples/tensorflow-2.15/requirements.txt
	$(MAKE) $(VENV)/.development
	$(BIN)/pytest tests/integration/test_platforms.py

$(BIN)/pip:
	@.ci/make-venv $(VENV) $(PYTHON)

$(VENV)/.command: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing the keepstep command into $(VENV)"
	@$(INSTALL) --editable .
	@touch $@

$(VENV)/.development: pyproject.toml constraints.txt | $(BIN)/pip
	@$(BIN)/python -c 'import sys; sys.exit(not (3, 11) <= sys.version_info[:2] <= (3, 13))' \
		|| { echo "The tests need Python 3.11 to 3.13: delete $(VENV), and make finds or fetches one." >&2; exit 1; }
	@echo "Installing Keepstep and its test tools into $(VENV); the first time, this takes some minutes"
	@$(INSTALL) --editable '.[$(EXTRAS)]'
	@touch $@
