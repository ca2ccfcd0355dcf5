# Needs only Python 3.11 or later, Rust and make. Everything else goes into .venv.

PYTHON ?= python3
# An index with torch's CPU build, which is gigabytes smaller than the default one on Linux.
TORCH_INDEX ?=
VENV := .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip --disable-pip-version-check --quiet
LINUX := $(filter Linux,$(shell uname))
PYTEST := $(BIN)/python -m pytest
# Folders are listed too, so that removing a file rebuilds the wheel.
SOURCES := Cargo.toml Cargo.lock pyproject.toml $(shell find src python -name __pycache__ -prune -o -print)

.PHONY: demo test lint test-rust test-python wheel crate clean
.NOTPARALLEL:

demo: $(VENV)/ngrc.stamp
	$(PIP) install 'matplotlib>=3.8'
	$(BIN)/python examples/demo.py

test: lint test-rust test-python

# cargo fmt does not find the modules inside cfg_select!, so those are named.
# Clippy keeps to the dev profile. In the release profile it would configure pyo3 differently from
# maturin, and each would rebuild it after the other.
lint: $(VENV)/checks.stamp
	cargo fmt --check
	rustfmt --check --edition 2024 src/gpu/*.rs
	PYO3_PYTHON=$(abspath $(BIN)/python) cargo clippy --locked --all-targets --all-features -- -D warnings
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

test-rust:
	cargo test --locked --release
	cargo test --locked --release --features gpu --lib gpu::
	NGRC_SIMD=avx2 cargo test --locked --release --tests --quiet
	NGRC_SIMD=scalar cargo test --locked --release --tests --quiet

# The package is imported from the installed wheel, for its docstring examples too.
test-python: $(VENV)/ngrc.stamp $(VENV)/checks.stamp
	$(PYTEST) tests/python --doctest-modules --pyargs ngrc
	NGRC_SIMD=avx2 $(PYTEST) --quiet -m kernels
	NGRC_SIMD=scalar $(PYTEST) --quiet -m kernels

# The wheel is built from the sdist, which proves that whole. On Linux, zig links it against an old glibc.
wheel: $(VENV)/maturin.stamp
	rm -rf dist
	$(PIP) install --upgrade 'maturin<2' $(if $(LINUX),ziglang auditwheel)
	PATH="$(abspath $(BIN)):$$PATH" maturin build --sdist --locked --release --out dist \
		$(if $(LINUX),--zig --compatibility manylinux2014)
	$(if $(LINUX),$(BIN)/auditwheel show dist/*.whl | tr '\n' ' ' | grep 'platform tag: *"manylinux_2_17')

crate:
	cargo package --locked

clean:
	rm -rf $(VENV) dist target

$(VENV)/maturin.stamp:
	$(PYTHON) -c 'import sys; sys.exit("ngrc needs Python 3.11 or later; set PYTHON" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv $(VENV)
	$(PIP) install 'maturin>=1.9.4,<2'
	touch $@

# pip keeps an installed package of the same version, so the old one goes first.
$(VENV)/ngrc.stamp: $(VENV)/maturin.stamp $(SOURCES)
	rm -rf $@ $(VENV)/wheel
	$(BIN)/maturin build --locked --release --interpreter $(BIN)/python --out $(VENV)/wheel
	$(PIP) --quiet uninstall --yes ngrc
	$(PIP) install $(VENV)/wheel/*.whl
	touch $@

$(VENV)/checks.stamp: $(VENV)/maturin.stamp Makefile
	$(PIP) install 'numpy>=1.26' 'pytest>=8' 'ruff~=0.17.8' 'mypy~=2.5.0'
	$(PIP) install narwhals tqdm 'pandas>=2.2' polars duckdb webencodings matplotlib statsmodels
	$(PIP) install scikit-learn sktime 'dask[array,dataframe,distributed]'
	$(PIP) install $(if $(TORCH_INDEX),--index-url $(TORCH_INDEX)) 'torch>=2.2'
	touch $@
