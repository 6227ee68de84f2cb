PYTHON ?= python3
PYTHON_312 ?= python3.12
BIN := .venv/bin
INSTALLED := .venv/installed
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadgroup

.PHONY: install demo test test-all test-extras check-wheel format reference docs

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt hatch_build.py goalrl/nn/native/compiler.py $(wildcard goalrl/nn/native/*.[ch])
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[mpich,plot,tune,video,export,lerobot,heic,menagerie,panda,dm-control,mpe,ogbench,docs,test]"
	@# It asks for MuJoCo 3.3.0, and runs on later ones too.
	$(BIN)/pip install --quiet --constraint constraints.txt --no-deps metaworld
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

# timm and LeRobot need torchvision, which only works with the build of torch that it was made for.
# LeRobot also needs Python 3.12.
test-extras:
	$(PYTHON_312) -m venv .venv-extras
	.venv-extras/bin/pip install --quiet --no-compile torch==2.14.1 torchvision==0.29.1 --editable ".[timm,export,hardware]" hypothesis pytest pytest-xdist
	.venv-extras/bin/pytest tests/training/test_pretrained_encoder.py tests/deployment/test_lerobot.py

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
