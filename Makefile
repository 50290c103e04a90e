PYTHON ?= python3
VENV ?= .venv
STORE ?= twinlens-store
PORT ?= 8501

BIN := $(VENV)/bin
INSTALL := $(BIN)/pip install --quiet --constraint requirements.txt

.PHONY: run demo test lint test-saelens bench shipped-results

# The dashboard opens once the causal test is done, and the other stages run on behind it.
run: $(VENV)/.compute
	$(BIN)/twinlens run example --only causal --store $(STORE)
	$(BIN)/twinlens run example --store $(STORE) & rest=$$!; \
	trap 'kill $$rest 2>/dev/null' EXIT INT TERM; \
	$(BIN)/twinlens serve --store $(STORE) --port $(PORT)

demo: $(VENV)/.base
	$(BIN)/twinlens demo --store $(STORE) --port $(PORT)

# Rewrites what `demo` shows. Commit it rarely: every version stays in the history.
shipped-results: $(VENV)/.compute
	$(BIN)/twinlens run example --store $(STORE)
	$(BIN)/python -m compute.shipped $(STORE)

test: $(VENV)/.dev
	$(BIN)/pytest

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Our dictionaries against SAELens's own code. `make test` skips these until the extra is installed.
test-saelens: $(VENV)/.dev
	$(INSTALL) sae-lens==6.54.12
	$(BIN)/pytest tests/compute/sae -k saelens

bench: $(VENV)/.compute
	$(BIN)/python -m benchmarks.edits
	$(BIN)/python -m benchmarks.lens_fit

$(VENV)/.base: pyproject.toml requirements.txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --editable .
	touch $@

# torch goes first and alone, so that no other package chooses its build.
$(VENV)/.compute: $(VENV)/.base
	$(INSTALL) torch==2.13.0
	$(INSTALL) --editable ".[compute]"
	touch $@

$(VENV)/.dev: $(VENV)/.compute
	$(INSTALL) --requirement requirements.txt
	touch $@
