BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt
BIOME_VERSION := 2.6.13
BIOME_PREFIX := .tools/biome-$(BIOME_VERSION)
BIOME := $(BIOME_PREFIX)/node_modules/.bin/biome

# PYTHON=... chooses the interpreter. Otherwise 3.14 is preferred, as it needs no C compiler.
candidates = $(or $(PYTHON),$(BIN)/python python3.14 python3.15 python3)
interpreter = $(or $(shell scripts/find-python $(candidates)),$(error \
	linesim needs Python 3.14 or later (tried $(candidates)); install it, or set PYTHON to its path))

.PHONY: run test lint install-check bench FORCE

run: .venv/.product
	$(BIN)/linesim run --duration 10s

test: .venv/.tools
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/.tools $(BIOME)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIOME) ci --error-on-warnings

install-check: .venv/.tools
	$(BIN)/python tests/deployment/check_install.py

bench: .venv/.tools
	$(BIN)/python benchmarks/page.py $(TABLES)

# Rebuilds a .venv that is incomplete or belongs to another interpreter.
.venv/pyvenv.cfg: FORCE
	@python="$(interpreter)"; [ "$$python" -ef $(BIN)/python ] && [ -x $(BIN)/pip ] \
		|| "$$python" -m venv --clear .venv

# Only hdrhistogram may be built from source: it has no wheel for Python 3.15.
.venv/.product: pyproject.toml constraints.txt .venv/pyvenv.cfg
	$(INSTALL) hdrhistogram
	$(INSTALL) --only-binary :all: --editable .
	touch $@

.venv/.tools: .venv/.product
	$(INSTALL) --only-binary :all: --editable '.[dev]'
	touch $@

$(BIOME):
	npm install --silent --no-package-lock --no-audit --prefix $(BIOME_PREFIX) @biomejs/biome@$(BIOME_VERSION)
