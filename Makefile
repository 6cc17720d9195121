# Each target sets up the environment that it needs, once. Pass flags on with ARGS='...'.
PYTHON ?= python3
VENV ?= .venv
PEERS ?= .venv-peers
JOBS ?= logical
BIN := $(VENV)/bin
INSTALL := -m pip install --quiet --disable-pip-version-check
SITE := build/site
REPORT := build/demo/report.html

.PHONY: help demo test lint docs reference install-all trust benchmark
.NOTPARALLEL:

help:
	@echo "make demo         compare three models of a pendulum, and write a report"
	@echo "make test         run the tests; those that need a heavy extra skip"
	@echo "make lint         check style and types"
	@echo "make docs         build the manual as a site, in $(SITE)"
	@echo "make reference    rewrite docs/api.md from the docstrings"
	@echo "make install-all  add the heavy extras, so that make test runs their tests too"
	@echo "make trust        check the error bars against exact answers (slow)"
	@echo "make benchmark    race six other samplers (slow, and a large download)"

demo: $(VENV)/.has-core
	@mkdir -p $(dir $(REPORT))
	$(BIN)/marglik run examples/demo.py --seed 0 --report $(REPORT)
	@echo
	@echo "The report is in $(REPORT); open it in a browser."

test: $(VENV)/.has-test
	$(BIN)/pytest -n $(JOBS) --maxprocesses 8 --dist worksteal $(ARGS)

lint: $(VENV)/.has-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy src

# The pages link to examples and benchmarks, so the site is built from a copy of them all.
docs: $(VENV)/.has-docs
	rm -rf build/pages && mkdir -p build/pages
	cp -R README.md CHANGELOG.md LICENSE docs examples benchmarks build/pages
	$(BIN)/mkdocs build --strict --site-dir $(SITE)
	@echo "Open $(SITE)/index.html in a browser."

reference: $(VENV)/.has-docs
	$(BIN)/python -m tools.api_reference > docs/api.md

install-all: $(VENV)/.has-all

trust: $(VENV)/.has-core
	$(BIN)/python -m benchmarks.trust $(ARGS)

benchmark: $(PEERS)/.has-peers
	$(PEERS)/bin/python -m benchmarks.speed $(ARGS)

$(VENV)/.made $(PEERS)/.made:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("marglik needs Python 3.11 or later. Name one: make PYTHON=python3.11 ...")'
	$(PYTHON) -m venv $(@D)
	@touch $@

$(VENV)/.has-core: pyproject.toml | $(VENV)/.made
	$(BIN)/python $(INSTALL) -e .
	@touch $@

$(VENV)/.has-test $(VENV)/.has-lint $(VENV)/.has-docs: $(VENV)/.has-%: pyproject.toml | $(VENV)/.made
	$(BIN)/python $(INSTALL) -e '.[$*]'
	@touch $@ $(VENV)/.has-core

$(VENV)/.has-all: pyproject.toml | $(VENV)/.made
	$(BIN)/python $(INSTALL) -e '.[test-all,lint,docs]'
	@touch $@ $(VENV)/.has-core $(VENV)/.has-test $(VENV)/.has-lint $(VENV)/.has-docs

$(PEERS)/.has-peers: pyproject.toml benchmarks/requirements.txt | $(PEERS)/.made
	$(PEERS)/bin/python $(INSTALL) -r benchmarks/requirements.txt -e .
	@touch $@
