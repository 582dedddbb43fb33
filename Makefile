PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/.demo
	$(BIN)/redlock demo $(if $(URL),--url '$(URL)')

test: .venv/.dev
	$(BIN)/pytest -n 4 -q $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.demo: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e '.[embedded]'
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e '.[dev]'
	touch $@
