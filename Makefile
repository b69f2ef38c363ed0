PYTHON ?= python3
ARGS ?=
# What `make test` and `make lint` install. CI's second step adds the extras that need a compiler.
EXTRAS ?= dev
BIN := .venv/bin
comma := ,
DEV := .venv/installed-$(subst $(comma),-,$(EXTRAS))

.PHONY: run test test-quick lint docs

run: .venv/installed
	$(BIN)/swarmnode join $(ARGS)

test: $(DEV)
	$(BIN)/pytest -n 3 --dist loadfile -rfEs $(ARGS)

test-quick: $(DEV)
	$(BIN)/pytest -n 2 --dist loadfile -rfE --quick $(ARGS)

lint: $(DEV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/docs-installed
	$(BIN)/python docs/build_site.py
	@echo "To read and search the site, run: $(BIN)/python -m http.server -d site -b 127.0.0.1"

# The version is checked first, because a .venv of too old a Python would be reused by every later run.
$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "swarmnode needs Python 3.11 or later. Name one, as in: make run PYTHON=python3.13" >&2; exit 1; }
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install -c constraints.txt -e .
	touch $@

.venv/docs-installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install -c constraints.txt -e '.[docs]'
	touch .venv/installed $@

$(DEV): pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install -c constraints.txt -e '.[$(EXTRAS)]'
	touch .venv/installed $@
