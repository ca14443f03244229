PYTHON_VERSION := $(shell cat .python-version)
BIN := .venv/bin

# The first interpreter of that version: on the PATH, or installed by uv or pyenv.
IS_REQUIRED_VERSION := -c 'import sys; sys.exit(not sys.version.startswith("$(PYTHON_VERSION)."))'
PYTHON ?= $(shell for python in python$(PYTHON_VERSION) python3 \
	"$$(uv python find --system $(PYTHON_VERSION) 2> /dev/null)" \
	"$$(pyenv prefix $(PYTHON_VERSION) 2> /dev/null)/bin/python"; \
	do "$$python" $(IS_REQUIRED_VERSION) 2> /dev/null && echo "$$python" && break; done)

.PHONY: demo test lint

demo: .venv/installed
	$(BIN)/cairn explore doom-maze --until-reward

# Tests start many interpreters, which would each compile the package without its bytecode.
test: .venv/installed
	PYTHONDONTWRITEBYTECODE= OMP_NUM_THREADS=1 OMP_WAIT_POLICY=passive \
		$(BIN)/pytest --numprocesses 2 --dist worksteal

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml constraints.txt .python-version
	$(if $(PYTHON),,$(error Cairn needs Python $(PYTHON_VERSION): install it with `uv python install $(PYTHON_VERSION)` or your package manager, or set PYTHON=/path/to/python))
	$(BIN)/python $(IS_REQUIRED_VERSION) 2> /dev/null || "$(PYTHON)" -m venv --clear .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
