PYTHON ?= python3
BIN := .venv/bin

DURATION ?= 60
SEED ?= 1
SEEDS ?= 1-200

# The tests start Python hundreds of times, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo shop test test-all lint simulate torture versions bench

demo: .venv/.embedded
	@$(BIN)/redlock demo $(if $(URL),--url '$(URL)')

# More workers than cores, as the tests mostly wait. tests/order.py mixes those that do not.
test: .venv/.dev
	$(BIN)/pytest -n 8 --dist loadgroup --no-loadscope-reorder -q $(ARGS)

test-all: .venv/.dev
	$(BIN)/pytest -n 4 --dist loadgroup -q --all $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/python -m tests.lint_docs
	$(BIN)/lint-imports --no-cache
	$(BIN)/python -m tests.lint_lua

shop: .venv/.shop
	@$(BIN)/python -m examples.flash_sale $(if $(URL),--url '$(URL)') $(if $(PORT),--port $(PORT))

simulate: .venv/.dev
	@$(BIN)/python -m tests.simulation $(SEEDS) $(ARGS)

torture: .venv/.dev
	$(BIN)/python -m tests.torture --seconds $(DURATION) --seed $(SEED) $(TOPOLOGY) $(ARGS)

versions: .venv/.dev
	$(BIN)/python -m tests.versions $(ARGS)

bench: .venv/.bench
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

# One stamp for each extra in pyproject.toml.
.venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q --disable-pip-version-check -e '.[$*]'
	@touch $@
