# A tag vX.Y.Z gets a release with the wheels and the sdist, once all have passed. Run by hand, it only builds and tests.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  ci:
    uses: ./.github/workflows/ci.yml

  wheel:
    name: ${{ matrix.target }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        include:
          - { target: x86_64-unknown-linux-gnu, runner: ubuntu-24.04, backend: vulkan }
          - { target: aarch64-unknown-linux-gnu, runner: ubuntu-24.04-arm, backend: vulkan }
          - { target: aarch64-apple-darwin, runner: macos-15, backend: metal }
          # With no GPU, DX12's adapter is WARP, its software one.
          - target: x86_64-pc-windows-msvc
            runner: windows-2025
            backend: dx12
            features: --features static-dxc
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      # DXC is C++, and Python brings no runtime for that: without this, the import would need Microsoft's installed.
      - if: runner.os == 'Windows'
        run: echo "RUSTFLAGS=-C target-feature=+crt-static" >> "$GITHUB_ENV"
      - uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.target }}
          rust-toolchain: stable
          manylinux: "2_28"
          args: --release --out dist ${{ matrix.features }}
      - uses: actions/upload-artifact@v6
        with:
          name: ${{ matrix.target }}
          path: dist/*.whl
          if-no-files-found: error

      - name: Install and train, on the oldest Python
        run: python .ci/package.py dist/*.whl

      - name: Install lavapipe
        if: runner.os == 'Linux'
        run: sudo apt-get update && sudo apt-get install --yes --no-install-recommends mesa-vulkan-drivers libvulkan1
      - name: Install MPI, which PyPI's mpich brings elsewhere
        if: runner.os == 'Windows'
        uses: mpi4py/setup-mpi@v1
        with:
          mpi: msmpi
      # GitHub sets CI, so a missing adapter fails the GPU tests.
      - name: Test the wheel, on the CPU and on ${{ matrix.backend }}
        env:
          TAPEGRAD_BACKEND: ${{ matrix.backend }}
          # The tests write their own texts in the default encoding. The step before ran without this.
          PYTHONUTF8: "1"
        run: |
          python -m pip install --requirement requirements.lock dist/*.whl
          tapegrad devices
          python -m pytest --ignore tests/project/test_rust_example.py

      - uses: actions/setup-python@v6
        with:
          python-version: "3.x"
      - name: Install and train, on the newest Python
        run: python .ci/package.py dist/*.whl

  sdist:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: PyO3/maturin-action@v1
        with:
          command: sdist
          rust-toolchain: stable
          args: --out dist
      - name: Check that the tag names this version
        if: github.ref_type == 'tag'
        run: ls "dist/tapegrad-${GITHUB_REF_NAME#v}.tar.gz"
      - run: python .ci/package.py dist/*.tar.gz
      - uses: actions/upload-artifact@v6
        with:
          name: sdist
          path: dist/*.tar.gz
          if-no-files-found: error

  release:
    if: github.event_name == 'push'
    needs: [ci, wheel, sdist]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v7
        with:
          path: dist
          merge-multiple: true
      - env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --generate-notes
