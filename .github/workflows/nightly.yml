# Starts each machine's nightly runs. They report for themselves.
name: perfbot nightly (reusable)

on:
  workflow_call:
    inputs:
      runs-on:
        description: The label of the runner for these jobs. The default is the variable PERFBOT_RUNS_ON, or ubuntu-latest.
        type: string
        default: ""

permissions: {}

jobs:
  start:
    runs-on: ${{ inputs.runs-on || vars.PERFBOT_RUNS_ON || 'ubuntu-latest' }}
    timeout-minutes: 30
    permissions:
      actions: write # start the machines' workflows
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          ref: ${{ github.event.repository.default_branch }}
          persist-credentials: false
      - uses: $/.github/actions/install
      - run: perfbot github nightly
        env:
          GITHUB_TOKEN: ${{ github.token }}
