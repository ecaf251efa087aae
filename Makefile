PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SAMPLE := build/sample
OLDEST := build/oldest
PYTEST_OPTIONS := -n auto --maxprocesses 4 --dist worksteal -m 'not slow'
XVFB := xvfb-run -a -s "-screen 0 1400x900x24 -noreset"
FLOW_MODEL := $(BIN)/python -c "import huggingface_hub as hub; print(hub.snapshot_download('HuggingFaceTB/SmolLM2-135M-Instruct', allow_patterns=['*.json', '*.txt', 'model.safetensors']))"
# Pinned, and installed first, so that a build of torch that pip can already find is not passed over for a newer one.
TORCH ?= torch==2.13.0
# Compiling only what is imported, when it first is, saves over a minute of installing. So it has to be kept.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-slow test-oldest test-gpu gpu-report lint installer test-installer test-package bench bench-kernels bench-steps bench-adapters bench-chart bench-checkpoints bench-endurance bench-fit bench-inputs bench-recording bench-snapshots bench-window screenshot

run: $(VENV)/.run
ifeq ($(shell uname)$(DISPLAY)$(WAYLAND_DISPLAY),Linux)
	@echo "There is no display, so here is the sample on the command line."
	$(BIN)/weighbridge sample $(SAMPLE) --force
	$(BIN)/weighbridge inspect $(SAMPLE)/model
	$(BIN)/weighbridge check $(SAMPLE)/model
	$(BIN)/weighbridge check $(SAMPLE)/adapter-broken; test $$? -eq 1  # It is broken on purpose.
	$(BIN)/weighbridge sweep $(SAMPLE)/model --kernel mlp --tokens 2048
else
	@sh scripts/system-libraries.sh
	$(BIN)/weighbridge
endif

test: $(VENV)/.dev
	@sh scripts/system-libraries.sh --xvfb
	OMP_NUM_THREADS=1 $(BIN)/pytest $(PYTEST_OPTIONS)

test-slow: $(VENV)/.dev
	$(BIN)/pytest -m slow

# The tests, on the oldest version of each dependency that pyproject.toml allows. VERSIONS='torch==2.11.0
# transformers==5.17.0' sets some of them, and ARGS goes to pytest. The environment is made afresh from uv's cache each
# time, since different builds of torch overwrite each other's CUDA libraries.
test-oldest:
	@PYTHON=$(PYTHON) sh scripts/system-libraries.sh --venv
	@sh scripts/system-libraries.sh --xvfb
	$(PYTHON) -m venv --clear $(OLDEST)
	$(OLDEST)/bin/pip install --quiet uv
	printf '%s\n' $(foreach each,$(VERSIONS),'$(each)') > $(OLDEST)/asked.txt
	$(OLDEST)/bin/uv pip compile --quiet --python $(OLDEST) --resolution lowest-direct --only-binary :all: \
		--constraints $(OLDEST)/asked.txt --output-file $(OLDEST)/versions.txt pyproject.toml
	$(OLDEST)/bin/uv pip install --python $(OLDEST) --constraints $(OLDEST)/versions.txt --editable '.[test]'
	OMP_NUM_THREADS=1 $(OLDEST)/bin/pytest $(PYTEST_OPTIONS) $(ARGS)

# Needs neither Qt nor a network once the environment exists; BIN=… points it at another one.
test-gpu: $(if $(filter command line,$(origin BIN)),,$(VENV)/.dev)
	$(BIN)/python -m pytest -p no:pytest-qt -m gpu tests/engine

# The self-test, the GPU tests and three benchmarks, in under 8 minutes. ARGS=--rehearse runs them on the CPU.
gpu-report: $(if $(filter command line,$(origin BIN)),,$(VENV)/.dev)
	$(BIN)/python scripts/gpu_report.py build/gpu-report-$$(date +%Y%m%d-%H%M%S) $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: bench-kernels bench-steps

# ARGS='token speed --dtype float32' chooses cases and the dtype.
bench-steps: $(if $(filter command line,$(origin BIN)),,$(VENV)/.bench)
	HF_HUB_DISABLE_TELEMETRY=1 PYTHONPATH=tests $(BIN)/python tests/benchmarks/steps.py $(if $(filter bench,$(MAKECMDGOALS)),,$(ARGS))

# ARGS='mlp --rounds 5' chooses cases and rounds.
bench-kernels: $(if $(filter command line,$(origin BIN)),,$(VENV)/.bench)
	PYTHONPATH=tests $(BIN)/python tests/benchmarks/peers.py --json build/bench.json $(ARGS)

bench-chart: $(VENV)/.bench
	$(BIN)/python scripts/bench_chart.py docs/benchmark.md docs/images/benchmark.png

bench-adapters bench-checkpoints bench-fit bench-inputs bench-recording bench-snapshots: bench-%: $(VENV)/.dev
	$(BIN)/python -m compileall -q app engine  # As `pip install .` does.
	PYTHONPATH=tests $(BIN)/python tests/benchmarks/$*.py $(ARGS)

bench-window bench-endurance: bench-%: $(VENV)/.dev
	@sh scripts/system-libraries.sh --xvfb
	$(BIN)/python -m compileall -q app engine  # As `pip install .` does.
	PYTHONPATH=tests $(XVFB) $(BIN)/python tests/benchmarks/$*.py $(ARGS)

installer:
	$(PYTHON) installer/build.py --torch '$(TORCH)'

# As root, after `make installer`.
test-installer: $(VENV)/.dev
	sh installer/linux/prove.sh build/dist/*.deb $(BIN)/python "$$($(FLOW_MODEL))"
	WEIGHBRIDGE_FROZEN=build/installer/weighbridge/weighbridge $(BIN)/pytest tests/app/client/test_engines.py -k environment

# The same fine-tune with Weighbridge from the wheel, and from this repository's URL, each in a new environment.
test-package: $(VENV)/.dev
	PYTHON=$(PYTHON) TORCH='$(TORCH)' sh installer/prove_package.sh $(BIN)/python "$$($(FLOW_MODEL))"

screenshot: $(VENV)/.dev
	$(XVFB) $(BIN)/python scripts/screenshot.py "$$($(FLOW_MODEL))" docs/images

$(VENV)/.torch:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	@PYTHON=$(PYTHON) sh scripts/system-libraries.sh --venv
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --no-compile '$(TORCH)'
	@touch $@

$(VENV)/.run: $(VENV)/.torch pyproject.toml
	$(BIN)/pip install --quiet --no-compile --editable .
	@touch $@

$(VENV)/.dev: $(VENV)/.torch pyproject.toml
	$(BIN)/pip install --quiet --no-compile --editable '.[dev]'
	@touch $@ $(VENV)/.run

# DeepSpeed's build imports torch. Cut Cross-Entropy is a peer only where there is a GPU.
$(VENV)/.bench: $(VENV)/.dev
	$(BIN)/pip install --quiet wheel
	DS_BUILD_OPS=0 $(BIN)/pip install --quiet --no-build-isolation --editable '.[bench]'
	$(BIN)/pip install --quiet --no-deps cut-cross-entropy
	@touch $@
