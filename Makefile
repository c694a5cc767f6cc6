PYTHON ?= python$(file < .python-version)
BIN := .venv/bin

.PHONY: train test test-long lint benchmarks

train: .venv/installed
	$(BIN)/qfleet train cartpole

test: .venv/installed-dev
	$(BIN)/pytest -m 'not long and not ray' -n 2 --dist loadfile
	$(BIN)/pytest -m 'not long and ray'

test-long: .venv/installed-dev
	$(BIN)/pytest -m long

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmarks: .venv/installed-dev
	for name in training parts replay growth; do $(BIN)/python -m benchmarks.$$name || exit; done

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch .venv/installed $@
