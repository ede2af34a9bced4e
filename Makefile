PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-all lint tables bench gpu-check

demo: .venv/installed
	$(BIN)/rp2f fit --config digits.yaml

test: .venv/installed
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m "not slow"

test-all: .venv/installed
	$(BIN)/pytest --numprocesses 2 --dist worksteal

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

tables: .venv/installed
	$(BIN)/python -m benchmarks.tables

bench: .venv/installed
	$(BIN)/pip install --quiet avalanche-lib==0.6.0
	$(BIN)/python -m benchmarks.speed $(ARGS)

gpu-check: .venv/installed
	$(BIN)/pip install --quiet avalanche-lib==0.6.0
	$(BIN)/python -m benchmarks.gpu_check $(ARGS)
	$(BIN)/python -m benchmarks.tables

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable '.[dev,heic,onnx]'
	touch $@
