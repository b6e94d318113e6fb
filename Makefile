PYTHON ?= python3
VENV ?= .venv
# A release of TensorFlow such as 2.18; by default the newest that eagerdbg supports.
TF ?=
# With OLDEST=1, each requirement is installed at its lower bound, which the linters do not work with.
OLDEST ?=
TESTS ?=
BIN := $(abspath $(VENV))/bin

# They run a second time on a GPU, with the tests that need one.
ON_A_GPU := tests/gpu tests/guard/test_keras.py tests/guard/test_proof.py tests/guard/test_replay.py
PYTEST := $(BIN)/python -m pytest -n auto --maxprocesses 4 --dist worksteal

.PHONY: install demo test test-gpu test-all lint bench

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml setup.py eagerdbg/_python/keep_standard_pdb.py $(wildcard eagerdbg/_native/*.[ch])
	$(PYTHON) -m venv $(VENV)
	$(if $(OLDEST),$(BIN)/python .ci/oldest.py > $(VENV)/oldest.txt)
	$(BIN)/python -m pip install --quiet $(if $(OLDEST),-e ".[test]" --constraint $(VENV)/oldest.txt,-e ".[test,lint]") \
		$(if $(TF),"tensorflow==$(TF).*" "tf-keras==$(TF).*")
	touch $@

demo: install
	$(BIN)/eagerdbg run --guard --seed 4 examples/train_images.py; test $$? = 1
	$(BIN)/eagerdbg replay; test $$? = 1
	$(BIN)/eagerdbg run --seed 1 --mode full examples/train_images.py
	$(BIN)/eagerdbg history decode/DecodePng_0
	$(BIN)/eagerdbg pt 'decode/DecodePng_0:0[:4, :4, 0]' --step 0
	$(BIN)/eagerdbg report -o report.html

test: install
	$(PYTEST) $(TESTS)
	$(if $(TESTS),,$(PYTEST) --gpu=simulated $(ON_A_GPU))

test-gpu: install
	$(BIN)/python -m pytest --gpu=real $(ON_A_GPU)

test-all:
	$(MAKE) test VENV=.venv-oldest OLDEST=1 PYTHON="$$(.ci/find-python 3.11)"
	$(MAKE) test VENV=.venv-tf2.22 TF=2.22 PYTHON="$$(.ci/find-python 3.11)"
	$(MAKE) test VENV=.venv-newest TF=2.22 PYTHON="$$(.ci/find-python)"

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python .ci/private_names.py

bench: install
	for script in benchmarks/bench_*.py; do $(BIN)/python $$script || exit 1; done
