# Builds and tries everything that a release is made of. It publishes nothing.
name: wheels

on:
  push:
    tags: ["v*"]
  pull_request:
    paths: [.github/workflows/wheels.yml, Cargo.toml, Cargo.lock, pyproject.toml]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu }
          - { runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu }
          - { runner: macos-15-intel, target: x86_64-apple-darwin }
          - { runner: macos-15, target: aarch64-apple-darwin }
          - { runner: windows-2025, target: x86_64-pc-windows-msvc }
    runs-on: ${{ matrix.runner }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
      # The wheel uses the stable ABI, so the oldest Python builds it for all later ones.
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.target }}
          rust-toolchain: stable
          manylinux: "2014"
          args: --locked --release --out dist
      - name: Audit the wheel
        if: runner.os == 'Linux'
        run: |
          python -m pip install auditwheel
          python -m auditwheel show dist/*.whl | tr '\n' ' ' | grep 'platform tag: *"manylinux_2_17'
      - name: Try the wheel
        run: |
          python -m pip install dist/*.whl pytest
          python -m pytest tests/python/test_features.py tests/python/test_fit.py tests/python/test_forecast.py
      - uses: actions/upload-artifact@v5
        with:
          name: wheel-${{ matrix.target }}
          path: dist/*.whl
          if-no-files-found: error

  source:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: rustup update stable --no-self-update
      - run: make wheel crate
      - uses: actions/upload-artifact@v5
        with:
          name: source
          path: |
            dist/*.tar.gz
            target/package/*.crate
          if-no-files-found: error
