# Builds the wheels, the Debian packages and the static programs. A tag such as v0.2.0 also attaches
# them to a draft release.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    # Debian 12's C library is the oldest that the wheels then run on.
    container: python:${{ matrix.python || '3.12' }}-bookworm
    strategy:
      fail-fast: false
      matrix:
        include:
          - { name: wheel-3.10, python: "3.10", command: wheel, files: build/wheel/*.whl, cuda: true }
          - { name: wheel-3.11, python: "3.11", command: wheel, files: build/wheel/*.whl, cuda: true }
          - { name: wheel-abi3, command: wheel, files: build/wheel/*.whl, cuda: true }
          - { name: debian, command: package, files: build/deb/*.deb, cuda: true }
          - { name: aarch64, command: cross aarch64, files: build/aarch64/chaski-aarch64 }
          - { name: riscv64, command: cross riscv64, files: build/riscv64/chaski-riscv64 }
    steps:
      - uses: actions/checkout@v4
      - name: Install the CUDA toolkit
        if: matrix.cuda
        run: |
          curl -fsSLo /tmp/keyring.deb \
            https://developer.download.nvidia.com/compute/cuda/repos/debian12/x86_64/cuda-keyring_1.1-1_all.deb
          dpkg -i /tmp/keyring.deb
          apt-get update
          apt-get install -y --no-install-recommends \
            cuda-nvcc-13-0 cuda-cudart-dev-13-0 cuda-driver-dev-13-0 libcublas-dev-13-0 libnccl-dev
          echo /usr/local/cuda-13.0/bin >>"$GITHUB_PATH"
      - run: ./dev ${{ matrix.command }}
      - name: Name the static program after its architecture
        if: startsWith(matrix.command, 'cross')
        run: cp build/${{ matrix.name }}/chaski ${{ matrix.files }}
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.name }}
          path: ${{ matrix.files }}
          if-no-files-found: error

  # Debian 13 has a newer compiler, CMake and libraries than the builds above.
  newest:
    runs-on: ubuntu-24.04
    container: debian:13
    steps:
      - uses: actions/checkout@v4
      - run: ./dev test

  draft:
    if: github.ref_type == 'tag'
    needs: [build, newest]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          path: files
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" --draft --repo "$GITHUB_REPOSITORY" files/*
        env:
          GH_TOKEN: ${{ github.token }}
