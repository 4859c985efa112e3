BIN := .venv/bin
# uv finds the Python that .python-version names, or installs it. Without uv, it goes into .uv/.
UV ?= $(or $(shell command -v uv),.uv/bin/uv)

.PHONY: setup demo test lint

setup: .venv/installed

.uv/bin/uv:
	python3 -m venv .uv
	.uv/bin/python -m pip install --quiet uv

$(BIN)/pip3: .python-version | $(filter .uv/%,$(UV))
	$(UV) venv --quiet --clear .venv
	$(BIN)/python -m ensurepip > /dev/null

# The install also bundles the viewer's npm libraries; see hatch_build.py.
.venv/installed: pyproject.toml package-lock.json $(BIN)/pip3
	$(BIN)/python -m pip install --quiet -e ".[train,serve,dev]"
	touch $@

demo: setup
	$(BIN)/python -m tumorscope.demo $(if $(DATA),"$(DATA)")

test: setup
	-$(BIN)/python hatch_build.py
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q --numprocesses=2 --dist=loadfile

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
