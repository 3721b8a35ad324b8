PYTHON ?= python3
BIN := .venv/bin
# tests/conftest.py orders the files.
PYTEST := $(BIN)/python -m pytest -n 2 --dist loadfile --no-loadscope-reorder
# Without cached bytecode, each worker and each subprocess of the tests compiles the project again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run install test test-all lint bench

run: install
	$(BIN)/python app.py $(ARGS)

install: .venv/installed

.venv/installed: pyproject.toml requirements.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -e ".[dev]"
	touch $@

test: install
	$(PYTEST) -m "not slow" $(ARGS)

test-all: install node_modules/installed
	$(BIN)/python -m pip install -e ".[keras,ray,zerogpu]"
	$(PYTEST) $(ARGS)

node_modules/installed: package.json package-lock.json
	npm ci --no-audit --no-fund
	touch $@

lint: install node_modules/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	npx eslint ui

# llama.cpp is compiled here, so that it uses this CPU's vector instructions.
bench: install
	CMAKE_ARGS="-DLLAVA_BUILD=OFF" $(BIN)/python -m pip install --no-binary llama-cpp-python -e ".[bench]"
	$(BIN)/python -m bench.speed $(ARGS)

# The oldest torch that pyproject.toml allows, laid over .venv. It is gigabytes, so it is kept between checkouts.
OLDEST_TORCH := $(shell sed -n 's/.*"torch>=\([0-9.]*\),.*/\1/p' pyproject.toml)
OLDEST_DIR ?= $(HOME)/.cache/terrarium/torch-$(OLDEST_TORCH)
OLDEST_TESTS := $(addprefix tests/engine/test_,golden.py native.py compiler.py bad_files.py other_machines.py)

.PHONY: test-oldest
test-oldest: install
	test -f $(OLDEST_DIR)/installed || $(BIN)/python -m pip install -q --no-compile --upgrade --target $(OLDEST_DIR) torch==$(OLDEST_TORCH)
	PYTHONPATH=$(OLDEST_DIR) $(BIN)/python -c "import torch; assert torch.__version__.startswith('$(OLDEST_TORCH)')"
	touch $(OLDEST_DIR)/installed
	PYTHONPATH=$(OLDEST_DIR) $(PYTEST) -m "not slow" $(OLDEST_TESTS)
