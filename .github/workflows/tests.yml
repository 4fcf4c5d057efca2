name: tests

on:
  pull_request:
  merge_group:
  push:
    branches: [main]

permissions: {}

concurrency:
  group: tests-${{ github.event.pull_request.number || github.run_id }}
  cancel-in-progress: true

jobs:
  tests:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: "3.11"
      - run: .ci/test
      - run: .venv/bin/ruff check
      - run: .venv/bin/ruff format --check
      - run: .venv/bin/mypy
      - run: .venv/bin/lint-imports
      - name: Lint the workflows, and run them under act
        # Ubuntu lets only root make a network namespace, until told otherwise.
        run: |
          sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
          "$CONDA/bin/conda" create --quiet --yes --prefix "$RUNNER_TEMP/mamba" \
            --channel conda-forge --override-channels micromamba
          PATH="$RUNNER_TEMP/mamba/bin:$PATH" .ci/act

  macos:
    runs-on: macos-15
    timeout-minutes: 60
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: "3.11"
      - name: Keep to the CPU
        run: |
          python3 -m venv .venv
          .venv/bin/python .ci/hide_metal.py
      - run: .ci/test
      - name: Run the self-test
        if: ${{ !cancelled() }}
        shell: bash
        working-directory: ${{ runner.temp }}
        env:
          # A thread pool that needs every core of a shared machine stays inconclusive.
          OMP_NUM_THREADS: "1"
        run: |
          "$GITHUB_WORKSPACE/.venv/bin/perfbot" doctor --selftest --format markdown | tee -a "$GITHUB_STEP_SUMMARY"
