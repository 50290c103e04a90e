PYTHON ?= python3
VENV ?= .venv
PEERS ?= .venv-peers
STORE ?= twinlens-store
PORT ?= 8501
DEVICE ?= cuda
# The folder with the item sets of anthropics/jacobian-lens, and one in which the lens benchmarks keep their work.
LENS_SETS ?= ../shared/published/lens-evals
BENCH_LENSES ?= .bench-lenses

BIN := $(VENV)/bin
INSTALL := $(BIN)/pip install --quiet --constraint requirements.txt
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder \
	--ignore tests/acceptance

.PHONY: run demo test test-all lint test-saelens bench gpu-report bench-scale bench-methods acceptance shipped-results references

# The dashboard opens once the example's test is graded, and the other stages run on behind it.
run: $(VENV)/.compute
	$(BIN)/twinlens run example --only tests --store $(STORE)
	$(BIN)/twinlens run example --store $(STORE) & rest=$$!; \
	trap 'kill $$rest 2>/dev/null' EXIT INT TERM; \
	$(BIN)/twinlens serve --store $(STORE) --port $(PORT)

demo: $(VENV)/.base
	$(BIN)/twinlens demo --store $(STORE) --port $(PORT)

# Rewrites one run of what `demo` shows: STUDY is example or smollm2-1.7b. Commit it rarely: every version stays in the history.
STUDY ?= example
shipped-results: $(VENV)/.compute
	$(BIN)/twinlens run $(STUDY) --store $(STORE)
	$(BIN)/python -m compute.published.shipped $(STORE) $(STUDY)

references: $(VENV)/.compute
	$(BIN)/python -m tools.references

test: $(VENV)/.dev
	$(PYTEST) -m "not slow"

test-all: $(VENV)/.dev
	$(PYTEST)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Our dictionaries against the code of SAELens and of the formats' own libraries, of which only the classes are used.
# `make test-all` skips these until they are installed.
test-saelens: $(VENV)/.saelens
	$(BIN)/pytest tests/compute/sae -k against

bench: $(VENV)/.compute $(PEERS)/.peers $(PEERS)-auto-circuit/.peers
	$(BIN)/python -m benchmarks.lengths
	$(BIN)/python -m benchmarks.batches
	$(BIN)/python -m benchmarks.edits
	$(BIN)/python -m benchmarks.hypothesis
	$(BIN)/python -m benchmarks.stopping
	$(BIN)/python -m benchmarks.sweep
	$(BIN)/python -m benchmarks.steering
	$(BIN)/python -m benchmarks.patching --peer $(PEERS)/bin/python
	$(BIN)/python -m benchmarks.lens_reads
	$(BIN)/python -m benchmarks.circuits --growth --auto-circuit $(PEERS)-auto-circuit/bin/python \
		--transformer-lens $(PEERS)/bin/python
	$(BIN)/python -m benchmarks.lens_fit --tokens 64
	$(BIN)/python -m benchmarks.lens_fit --peer $(PEERS)/bin/python
	$(BIN)/python -m benchmarks.lens_fit --peer $(PEERS)/bin/python --dtype bfloat16
	$(BIN)/python -m benchmarks.chained_lens --keep $(BENCH_LENSES)
	$(BIN)/python -m benchmarks.chained_lens --large
	$(BIN)/python -m benchmarks.lens_sets $(BENCH_LENSES) $(LENS_SETS)/lens-eval-*.json

# Each fast path against its twin and its baseline, on random weights. On a Mac, say DEVICE=mps.
gpu-report: $(VENV)/.compute
	$(BIN)/python -m benchmarks.gpu --device $(DEVICE)

bench-scale: $(VENV)/.dev
	$(BIN)/python -m benchmarks.live
	$(BIN)/python -m benchmarks.live --growth
	$(BIN)/python -m benchmarks.growth
	$(BIN)/python -m benchmarks.patching --growth
	$(BIN)/python -m benchmarks.streamed_fit
	$(BIN)/python -m benchmarks.big_store
	$(BIN)/python -m benchmarks.wide

# How far the screen and the grades can be trusted, on the example's model.
bench-methods: $(VENV)/.compute
	$(BIN)/python -m benchmarks.screen
	$(BIN)/python -m benchmarks.null_rates

# The documented commands on the real models, whole installs, and a hundred kills.
acceptance: $(VENV)/.dev
	$(BIN)/pytest tests/acceptance tests/compute/claims/test_edits.py tests/compute/claims/test_graded.py \
		tests/compute/sae/test_qwen_study.py --full --numprocesses 0 --capture no

$(PEERS)/.peers:
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install --quiet torch==2.13.0
	$(PEERS)/bin/pip install --quiet torch==2.13.0 transformer-lens==4.5.0 nnsight==0.8.1
	touch $@

# auto-circuit needs an older TransformerLens.
$(PEERS)-auto-circuit/.peers: PACKAGES = auto-circuit==1.0.1 transformer-lens==2.18.0 pyarrow==21.0.0
$(PEERS)-%/.peers:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet torch==2.13.0
	$(@D)/bin/pip install --quiet torch==2.13.0 $(PACKAGES)
	touch $@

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

$(VENV)/.saelens: $(VENV)/.dev
	$(INSTALL) sae-lens==6.54.12 natsort
	$(INSTALL) --no-deps circuit-tracer==0.5.0 dictionary-learning==0.1.0 eai-sparsify==1.3.3
	touch $@
