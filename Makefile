PYTHON_VERSION := $(strip $(shell cat .python-version))
PYTHON ?= python$(PYTHON_VERSION)
PORT ?= 8080
URL ?= http://127.0.0.1:$(PORT)

# VENV has the deployed packages and pytest. EVAL is separate, because ADK's evaluation needs many
# more packages, whose versions may conflict with yours.
VENV ?= .venv
EVAL ?= $(VENV)-eval
UV = $(VENV)/bin/uv
CLI = $(VENV)/bin/python -m adk_function

# The library is the wheel in vendor/, or else the source in this directory.
WHEEL := $(wildcard ./vendor/adk_function-*.whl)
LIBRARY := $(or $(WHEEL),-e .)

# These values may contain any character, so neither make nor the shell may interpret them.
unexport FILE USER_ID FROM
quote = '$(subst ','\'',$(value $1))'

.PHONY: run chat inspect test test-agent eval requirements upgrade setup deploy redrive

run: $(VENV)/.installed  ## Serve the agent on this machine only, and reload it when it changes
	@$(CLI) run --port $(PORT)

chat: $(VENV)/.installed  ## Talk to the function, and start it if needed. URL=https://... for a deployed one
	@$(CLI) chat $(URL) $(if $(ARGS),--fields=$(call quote,ARGS))

WEB_PORT = $(if $(filter-out 0,$(WEB)),$(if $(filter file,$(origin PORT)),8000,$(PORT)))
INSPECT = $(if $(WEB_PORT),$(EVAL),$(VENV))
inspect: $(INSPECT)/.installed  ## Print the conversation in FILE=, of USER_ID=. WEB=1 opens it in adk web
	@$(INSPECT)/bin/python -m adk_function inspect --user-id=$(call quote,USER_ID) \
		$(addprefix --web-port=,$(WEB_PORT)) -- $(call quote,FILE)

test: $(if $(filter tests/adk_function%,$(ARGS)),,test-agent)

test-agent: $(VENV)/.installed  ## Run your tests. pytest exits with 5 if it finds none
	$(VENV)/bin/pytest $(ARGS) || test $$? = 5

eval: $(EVAL)/.installed  ## Run ADK's evaluation on the sets under tests/ and those that adk web saved
	$(EVAL)/bin/python -m adk_function eval $(ARGS)

requirements: $(UV)  ## Pin and install what is deployed. ARGS=--upgrade moves the pins too
	echo $(or $(WHEEL),.) | $(UV) pip compile - --group function --quiet --universal --no-annotate \
		--python-version $(PYTHON_VERSION) $(if $(WHEEL),,--no-emit-package adk-function) \
		--custom-compile-command "make requirements" --output-file requirements.txt $(ARGS)
	@$(MAKE) --no-print-directory $(VENV)/.installed

upgrade: $(UV)  ## Replace the wheel in vendor/ with the library at FROM=, a path or a git+ URL
	$(UV) tool run --isolated --python $(VENV) \
		--from $(if $(FROM),$(call quote,FROM),$(error Set FROM to a wheel, a directory or a git+ URL)) \
		adk-function upgrade

setup: $(VENV)/.installed  ## Create what the agent needs on Google Cloud. DRY_RUN=1 only prints it
	@$(CLI) setup -- $(ARGS)

deploy: $(VENV)/.installed  ## Deploy the function. ARGS is passed on to gcloud
	@$(CLI) deploy -- $(ARGS)

redrive: $(VENV)/.installed  ## List the dead letters and send them again
	@$(CLI) redrive $(ARGS)

$(UV):
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet uv

$(VENV)/.installed: requirements.txt pyproject.toml $(WHEEL) | $(UV)
	$(UV) pip install --quiet --compile-bytecode --python $(VENV) \
		--requirement requirements.txt $(LIBRARY) --group test
	@touch $@

# Installs the dependency groups $1, at the deployed versions where they allow it. PINS overrides.
define install_groups
	$(UV) venv --quiet --allow-existing --python $(PYTHON) $(@D)
	@cp requirements.txt $(@D)/pins.txt
	printf '%s\n' "$(LIBRARY)" $(PINS) | $(UV) pip compile - $(addprefix --group=,$1) --quiet \
		--python $(@D) --output-file $(@D)/pins.txt
	$(UV) pip sync --quiet --compile-bytecode --python $(@D) $(@D)/pins.txt
	@touch $@
endef

$(EVAL)/.installed: requirements.txt pyproject.toml $(WHEEL) | $(UV)
	$(call install_groups,function eval)

# Library development. `adk-function init` omits the rest of this file.

DEV ?= $(VENV)-dev

.PHONY: test-function lint format bench soak

# A path in ARGS selects the suite that holds it.
LIBRARY_TESTS = $(filter tests/adk_function%,$(ARGS))
AGENT_TESTS = $(filter-out $(LIBRARY_TESTS),$(filter tests/%,$(ARGS)))
test: $(if $(AGENT_TESTS),,$(if $(wildcard tests/adk_function),test-function))

test-function: $(DEV)/.installed  ## Run the library's tests
	$(DEV)/bin/pytest --numprocesses auto --maxprocesses 4 \
		$(if $(LIBRARY_TESTS),,tests/adk_function) $(ARGS) || test $$? = 5

lint: $(DEV)/.installed
	$(DEV)/bin/ruff check
	$(DEV)/bin/ruff format --check
	$(DEV)/bin/mypy $(ARGS)
	$(DEV)/bin/lint-imports --no-cache

format: $(DEV)/.installed
	$(DEV)/bin/ruff check --fix-only
	$(DEV)/bin/ruff format

bench: $(DEV)/.installed  ## Measure beside adk api_server. ARGS selects rows by words of their titles
	$(DEV)/bin/python -m benchmarks.compare $(ARGS)

soak: $(DEV)/.installed  ## Load, faults and limits; needs nginx
	$(DEV)/bin/python -m benchmarks.soak $(ARGS)

$(DEV)/.installed: requirements.txt pyproject.toml | $(UV)
	$(call install_groups,dev)
