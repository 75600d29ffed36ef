# GALAXY is the release that the tests run against, and PYTHON the interpreter that they run on.
GALAXY ?= 26.1.2
PYTHON ?= python3
VENV ?= .venv-$(GALAXY)

.PHONY: demo test lint test-stack

demo: .venv/installed
	.venv/bin/galaxy-rf demo

test: $(VENV)/installed
	$(VENV)/bin/pytest

lint: $(VENV)/installed
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

# Needs root, Slurm and PostgreSQL; .ci/run installs them.
test-stack: $(VENV)/installed
	$(VENV)/bin/pytest tests/stack

.venv/installed: setup.cfg
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --editable .
	touch $@

$(VENV)/installed: setup.cfg tests/install-galaxy
	PYTHON=$(PYTHON) tests/install-galaxy $(VENV) $(GALAXY) --editable '.[test]'
	touch $@
