PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
EXP ?= lstm_sine
CONFIG_FLAG := $(if $(CONFIG),--config $(CONFIG))

.PHONY: help train study test lint bench gpu-check tensorboard

help:  ## show this list
	@sed -n 's/^\([a-z-]*\):.*## /make \1\t/p' Makefile | expand -t 18

train: $(VENV)/.installed  ## train and test: EXP=lstm_sine [CONFIG=ddp] [ARGS="--trainer.max_epochs 3"]
	@$(BIN)/lstmlab train $(EXP) $(CONFIG_FLAG) $(ARGS)

study: $(VENV)/.installed  ## test a claim: NAME=vanishing_gradient [ARGS="--jobs 2"]
	@$(BIN)/lstmlab study $(NAME) $(CONFIG_FLAG) $(ARGS)

test: $(VENV)/.installed-dev  ## run the tests
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal $(ARGS)

lint: $(VENV)/.installed-dev  ## check style, types and the direction of imports
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

bench: $(VENV)/.installed-dev  ## time the cells, an epoch and every command; or one file of benchmarks/: NAME=forecast
	for name in $(or $(NAME),cells epoch commands); do $(BIN)/python benchmarks/$$name.py $(ARGS) || exit; done

gpu-check: $(VENV)/.installed-dev  ## on a CUDA GPU: check the kernels and every experiment, then time them
	$(BIN)/python benchmarks/gpu_check.py $(ARGS)

tensorboard: $(VENV)/.installed  ## show every run in the browser
	$(BIN)/tensorboard --logdir runs $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $(VENV)/.installed $@
