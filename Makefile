# Each target sets up what it needs in .venv. PYTHON must be 3.11 or later.
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready

.PHONY: demo test test-slow lint bench bench-memory bench-images bench-gluon gpu test-cuda

demo: .venv/installed
	$(BIN)/python examples/demo.py

test: $(READY)
	$(BIN)/python -m pytest -q -n auto --dist worksteal -m "not slow"

# The sanitizers, every operator in every type, other compilers, and very large graphs and tensors.
test-slow: $(READY)
	$(BIN)/python -m pytest -q -n 2 --dist worksteal -m slow

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# MXNet needs an old NumPy, and so Python 3.11 and an environment of its own.
bench: $(READY) .peers/mxnet .peers/others
	$(BIN)/python benchmarks/run.py --mxnet .peers/mxnet/bin/python \
		--torch .peers/others/bin/python --onnxruntime .peers/others/bin/python \
		--openvino .peers/others/bin/python $(ARGS)

bench-memory: $(READY) .peers/mxnet
	$(BIN)/python benchmarks/memory.py --mxnet .peers/mxnet/bin/python $(ARGS)

bench-images: $(READY) .peers/mxnet
	$(BIN)/python benchmarks/images.py --mxnet .peers/mxnet/bin/python $(ARGS)

bench-gluon: $(READY) .peers/mxnet
	$(BIN)/python benchmarks/gluon.py --mxnet .peers/mxnet/bin/python $(ARGS)

ON_GPU := env MX_CTX=gpu $(BIN)/python -m pytest -q -n 2 --dist worksteal
GPU_TESTS := $(ON_GPU) tests/gpu tests/reports
# These are the tests that can reach a contraction.
LAYER_TESTS := $(ON_GPU) tests/gpu/test_cuda_kernels.py tests/gpu/test_cuda_runtime.py \
	tests/gpu/test_libraries.py tests/gpu/test_graphs.py tests/reports

# On a real GPU: its tests, and then operators and networks beside PyTorch.
gpu: $(READY) .peers/others
	$(BIN)/pip install --quiet --editable '.[cuda]'
	$(GPU_TESTS)
	$(BIN)/python benchmarks/run.py --ctx gpu --torch .peers/others/bin/python $(ARGS)

# Without a GPU: the same tests through a stand-in driver, in both orders of threads. They run with
# the libraries, without them, and with a cuDNN that declines every layer.
test-cuda: $(READY)
	PYTHON=$(BIN)/python tests/hostcuda/setup
	tests/hostcuda/run $(BIN)/python tests/hostcuda/selftest_libraries.py -q 2>&1 | tail -n 1 | grep OK
	HOSTCUDA_REVERSE=0 tests/hostcuda/run $(GPU_TESTS)
	HOSTCUDA_REVERSE=1 tests/hostcuda/run $(GPU_TESTS) --ignore tests/gpu/test_machine_code.py
	for order in 0 1; do for setting in HOSTCUDA_LIBRARIES=0 HOSTCUDA_UNSUPPORTED=1; do \
		env HOSTCUDA_REVERSE=$$order $$setting tests/hostcuda/run $(LAYER_TESTS) || exit; \
	done; done

.venv/installed: setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

$(READY): .venv/installed
	$(BIN)/pip install --quiet --editable '.[test]'
	touch $@

.peers/mxnet:
	python3.11 -m venv $@ || $(PYTHON) -m venv $@
	-$@/bin/pip install --quiet --only-binary numpy mxnet==1.9.1 numpy==1.23.5

# OpenVINO's dependencies would bring its telemetry.
.peers/others:
	$(PYTHON) -m venv $@
	-$@/bin/pip install --quiet numpy onnx onnxruntime torch packaging
	-$@/bin/pip install --quiet --no-deps openvino
