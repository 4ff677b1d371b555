PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

.PHONY: setup demo test test-all test-fast lint gpu-check

setup: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev,mlflow,onnx,ray,sweep,wandb]"
	touch $@

demo: setup
	$(BIN)/planner demo

test: setup
	$(BIN)/pytest --numprocesses 2 --dist loadgroup -m "not long"

test-all: setup
	$(BIN)/pytest --numprocesses 2 --dist loadgroup

test-fast: setup
	$(BIN)/pytest --numprocesses 2 -m "not slow and not long"

gpu-check:
	@nvidia-smi --list-gpus >/dev/null 2>&1 || { echo "nvidia-smi finds no GPU, so nothing was run." >&2; exit 1; }
	@$(MAKE) --silent setup
	@$(BIN)/python tools/benchmark.py gpu_check $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
