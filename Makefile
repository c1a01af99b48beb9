# Each target sets up what it needs in .venv. PYTHON must be 3.11 or later.
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready

.PHONY: demo test lint bench

demo: $(READY)
	$(BIN)/python examples/demo.py

test: $(READY)
	$(BIN)/python -m pytest -q -n auto

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# MXNet needs an old NumPy, and so Python 3.11 and an environment of its own.
bench: $(READY) .peers/mxnet .peers/others
	$(BIN)/python benchmarks/run.py --mxnet .peers/mxnet/bin/python \
		--torch .peers/others/bin/python --onnxruntime .peers/others/bin/python $(ARGS)

$(READY): setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[test]'
	touch $@

.peers/mxnet:
	python3.11 -m venv $@ || $(PYTHON) -m venv $@
	-$@/bin/pip install --quiet --only-binary numpy mxnet==1.9.1 numpy==1.23.5

.peers/others:
	$(PYTHON) -m venv $@
	-$@/bin/pip install --quiet numpy onnx onnxruntime torch
