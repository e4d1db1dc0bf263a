name: Test

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    name: ${{ matrix.target }}
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        target: [lint, test-off-cluster, test-on-cluster]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: constraints.txt
      # PyPI's PyTorch brings CUDA. TensorFlow's image is built once, and copied to both nodes.
      - name: Make room
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /opt/ghc
      - run: make "$TARGET"
        env:
          TARGET: ${{ matrix.target }}

  # What a newcomer types, on the other platforms. GitHub's Macs have no Docker, so they only install and lint.
  first-run:
    name: ${{ matrix.target }} on ${{ matrix.runner }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 40
    strategy:
      fail-fast: false
      matrix:
        include:
          - {runner: ubuntu-24.04-arm, target: demo}
          - {runner: macos-15, target: lint}
          - {runner: macos-15-intel, target: lint}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: make "$TARGET"
        env:
          TARGET: ${{ matrix.target }}
