PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadgroup

.PHONY: install demo test test-all test-timm check-wheel format reference docs

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt hatch_build.py goalrl/nn/native/compiler.py $(wildcard goalrl/nn/native/*.[ch])
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[mpich,plot,tune,video,export,lerobot,menagerie,panda,dm-control,mpe,docs,test]"
	touch $@

demo: install
	$(BIN)/goalrl train fetch-reach

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m compileall -q goalrl envs
	$(PYTEST) -m "not slow"

test-all: test
	$(PYTEST) -m slow

# timm needs torchvision, which only works with the build of torch that it was made for.
test-timm:
	$(PYTHON) -m venv .venv-timm
	.venv-timm/bin/pip install --quiet --no-compile torch==2.14.1 torchvision==0.29.1 --editable ".[timm,export]" hypothesis pytest pytest-xdist
	.venv-timm/bin/pytest tests/training/test_pretrained_encoder.py

check-wheel: install
	.ci/wheel

format: install
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

reference: install
	PYTHONPATH=tools $(BIN)/python -m reference

docs: reference
	$(BIN)/python -m sphinx --quiet --fresh-env --fail-on-warning --conf-dir tools/site docs site
	@echo "Open site/index.html"
