# Needs Python 3.11+, git and make. Each target installs what it uses into .venv.
PYTHON ?= $(shell for p in python3 python3.14 python3.13 python3.12 python3.11 python; do \
	$$p -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$p && break; done)
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile --editable
NPM_INSTALL := npm install --no-package-lock --no-audit --no-fund
INSTALL_HOSTS := $(NPM_INSTALL) --prefix .hosts
PYTEST := $(BIN)/python -m pytest --numprocesses auto --maxschedchunk 4
BENCHMARKS ?= commands writers large_repository idle_hook mcp_calls importing loop sandbox job_start dashboard many_results
MODEL ?= .model/small.gguf

.PHONY: demo test test-system collect test-postgres lint docs surface bench peers compare stress soak fleet hosts test-hosts test-model test-tools runners test-runners

demo: .venv/has-waypost
	@$(BIN)/waypost demo

# For some of the tests: make test ARGS="-k loop"
test: .venv/has-test
	$(PYTEST) -m "not system" $(ARGS)

# The rest: real hosts, Chromium, PostgreSQL and test runners, and the loop under faults.
test-system: .venv/has-test
	$(PYTEST) -m system $(ARGS)

collect: .venv/has-dev
	$(BIN)/python -m compileall -q src
	$(BIN)/python -m pytest --collect-only -qqq >/dev/null

# `make test-system` runs only the store's and the missions' tests on PostgreSQL too. Needs its initdb.
test-postgres: .venv/has-test
	$(PYTEST) --postgres $(ARGS)

lint: .venv/has-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/has-waypost
	mkdir -p docs
	$(BIN)/python -m waypost.cli.manual > docs/reference.md

# Adds what is newly public to tests/surface.txt.
surface: .venv/has-waypost
	PYTHONPATH=tests $(BIN)/python tests/contract/test_surface.py

# Every one runs, whichever misses its target.
bench: .venv/has-waypost
	@missed=0; for name in $(BENCHMARKS); do \
		$(BIN)/python benchmarks/$$name.py || missed=1; done; $(MAKE) peers || missed=1; exit $$missed

# Needs Node.js and npm, and 1.5 GB.
peers: .venv/has-waypost
	mkdir -p .peers
	$(NPM_INSTALL) --prefix .peers --ignore-scripts backlog.md@1.52.0 task-master-ai@0.43.1
	$(BIN)/python benchmarks/peers.py $(ARGS)

# For ARGS="--runners ...", `make runners` installs Jest, Vitest and Mocha. Others must be on PATH.
compare: .venv/has-test
	PATH="$(CURDIR)/$(BIN):$(CURDIR)/.runners/node_modules/.bin:$$PATH" \
		RUSTUP_HOME="$${RUSTUP_HOME:-$$HOME/.rustup}" GOCACHE="$(CURDIR)/.runners/go-cache" \
		$(BIN)/python -m benchmarks.comparison $(ARGS)

stress: .venv/has-waypost
	$(BIN)/python -m benchmarks.stress $(ARGS)

soak: .venv/has-test
	WAYPOST_TEST_EVERYTHING=1 $(BIN)/python -m pytest --soak -m soak
	$(BIN)/python benchmarks/soak.py $(ARGS)

fleet: .venv/has-test
	$(BIN)/python benchmarks/fleet.py $(ARGS)

# The real agent clients that some tests drive against a scripted model. Needs Node.js and npm.
hosts:
	mkdir -p .hosts
	$(INSTALL_HOSTS) @anthropic-ai/claude-code @openai/codex

# The test runners whose results some tests read. Needs Node.js and npm.
runners:
	mkdir -p .runners
	$(NPM_INSTALL) --prefix .runners jest mocha vitest

# Needs Go, Cargo, Maven and Gradle, and Debian's junit4, libsurefire-java,
# libmaven-compiler-plugin-java and libmaven-resources-plugin-java.
test-runners: runners .venv/has-test
	WAYPOST_TEST_EVERYTHING=1 $(PYTEST) --all-runners -m slow_runners $(ARGS)

# The tests of all four hosts. `make test-system` leaves out Gemini CLI and OpenCode.
test-hosts: hosts .venv/has-test
	$(INSTALL_HOSTS) @google/gemini-cli opencode-ai @opencode-ai/plugin @playwright/mcp
	WAYPOST_TEST_EVERYTHING=1 $(BIN)/python -m pytest --all-hosts tests/system/test_real_*.py $(ARGS)

# Pull requests, issues and worktrees with the real gh, glab, uv and pnpm, from conda-forge.
test-tools: .venv/has-test
	test -d .tools || micromamba create -qy -p ./.tools -c conda-forge gh glab uv pnpm
	$(PYTEST) --tools=$(CURDIR)/.tools/bin -m real_tools $(ARGS)

# The judge against a real llama.cpp server: the one on PATH, or else conda-forge's.
test-model: export PATH := $(PATH):$(CURDIR)/.model/llama/bin
test-model: .venv/has-test $(MODEL)
	@command -v llama-server >/dev/null || command -v micromamba >/dev/null || \
		{ echo "Put llama.cpp's llama-server on PATH, or micromamba to install it." >&2; exit 1; }
	command -v llama-server || micromamba create -qy -p ./.model/llama -c conda-forge 'llama.cpp=*=cpu*'
	$(BIN)/python -m pytest --gguf=$(MODEL) tests/system/test_model.py $(ARGS)

.model/small.gguf: | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check gguf huggingface_hub numpy
	$(BIN)/python tests/support/small_model.py $@

$(BIN)/pip:
	@test -n "$(PYTHON)" || { echo "Python 3.11 or newer was not found. Name it: make PYTHON=PATH" >&2; exit 1; }
	$(PYTHON) -m venv .venv

.venv/has-waypost: pyproject.toml | $(BIN)/pip
	$(INSTALL) .
	@touch $@

.venv/has-test .venv/has-dev: .venv/has-%: pyproject.toml | $(BIN)/pip
	$(INSTALL) '.[$*]'
	@touch $@ .venv/has-test .venv/has-waypost
