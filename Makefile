PYTHON ?= python3
BIN := .venv/bin
IN_LAB := lab/recipe.sh run
APT_INSTALL := apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq
RELEASE := 3c1383d
APPROVE := $(if $(filter-out 0,$(YES)),--yes)

.PHONY: demo test lint lab lab-up lab-down test-lab test-lab-core test-upgrade test-servers test-browser test-postgres postgres stress stress-short scenarios bench bench-models local-model constraints settings test-install

demo: .venv/.installed
	@$(BIN)/triaged demo $(SCENARIO) $(APPROVE)

# Without cached bytecode, every worker and subprocess would compile the project again.
test: export PYTHONDONTWRITEBYTECODE :=
test: .venv/.test
	$(BIN)/pytest -q -n logical --maxprocesses 4 --dist worksteal --ignore tests/lab --ignore tests/servers --ignore tests/browser --ignore tests/install

lint: .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lab: lab-up
	@$(IN_LAB) $(BIN)/python -m lab.story $(APPROVE)

test-lab: lab-up
	$(IN_LAB) $(BIN)/pytest -v tests/lab

test-lab-core: lab-up
	$(IN_LAB) $(BIN)/pytest -v tests/lab -m core

# The release's image uses Debian's Python 3.11, like its own Dockerfile.
test-upgrade: lab-up postgres
	rm -rf build/release && mkdir -p build/release
	git archive $(RELEASE) | tar -x -C build/release
	PYTHON=/usr/bin/python3 lab/recipe.sh build triaged:release build/release
	lab/recipe.sh build triaged:current
	$(IN_LAB) $(BIN)/pytest -v tests/lab/upgrade_from_release.py

test-install: lab-up
	@command -v git >/dev/null || { $(APT_INSTALL) git; }
	$(BIN)/pytest -q -rx tests/install

test-servers: .venv/.test .venv/.servers
	lab/recipe.sh install
	lab/servers/metrics.sh
	$(BIN)/pytest -q tests/servers

test-browser: .venv/.test .venv/.browser
	@command -v chromium >/dev/null || { $(APT_INSTALL) chromium; }
	$(BIN)/pytest -q tests/browser

test-postgres: .venv/.test postgres
	$(BIN)/pytest -q -n auto --maxprocesses 4 --postgres tests/bot $(if $(ONLY),-k '$(ONLY)')

# The lab starts last, because it would take CPU from the storm.
stress stress-short: .venv/.test postgres
	$(if $(SHORT),,STATE_MACHINE_EXAMPLES=200 $(BIN)/pytest -q tests/bot/test_state_machine.py)
	$(BIN)/python -m stress crashes replicas storm $(SHORT)
	lab/recipe.sh up
	$(IN_LAB) $(BIN)/python -m stress faults $(SHORT)

stress-short: SHORT := --short

postgres:
	@ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1 || command -v initdb >/dev/null || \
		{ $(APT_INSTALL) postgresql; }

scenarios: .venv/.installed
	@$(BIN)/python -m benchmarks.scenarios

bench: lab-up
	@$(IN_LAB) $(BIN)/python -m benchmarks

bench-models: build/models/.installed
	@build/models/bin/python -m benchmarks.models.cost
	@build/models/bin/python -m benchmarks.models.planting
	@build/models/bin/python -m benchmarks.models.prose

local-model: build/models/.installed
	@build/models/bin/python -m benchmarks.models.local $(if $(ONLY),--only $(ONLY))

# Apart from .venv, which needs no tokenizer and no weights.
build/models/.installed: pyproject.toml constraints.txt benchmarks/models/requirements.txt
	$(PYTHON) -m venv build/models
	build/models/bin/pip install -q -c constraints.txt -r benchmarks/models/requirements.txt -e '.[openai]'
	@touch $@

lab-up: .venv/.test
	lab/recipe.sh up

lab-down:
	lab/recipe.sh down

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing into .venv; this takes a minute or two."
	$(BIN)/pip install -q -c constraints.txt -e .
	@touch $@

.venv/.test .venv/.lint .venv/.servers .venv/.browser: .venv/.%: .venv/.installed
	$(BIN)/pip install -q -c constraints.txt -e '.[$*]'
	@touch $@

# Pins the newest versions that pyproject.toml allows.
constraints:
	$(PYTHON) -m venv --clear build/pins
	build/pins/bin/pip install -q '.[test,lint,servers,browser]'
	build/pins/bin/pip freeze --exclude triaged >constraints.txt

settings: .venv/.installed
	$(BIN)/python -m bot.settings.page docs/settings.md
	$(BIN)/python -m helm.schema
	$(BIN)/python -m helm.rbac
