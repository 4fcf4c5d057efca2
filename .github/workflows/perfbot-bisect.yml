# Finds the commit that made a case slower. The answer is in the run's summary.
name: perfbot bisect
run-name: perfbot bisect on ${{ inputs.machine }}

on:
  workflow_dispatch:
    inputs:
      machine:
        description: Machine
        type: choice
        default: "hosted"
        options: ["hosted"]
      good:
        description: A revision from before the slowdown
        type: string
        required: true
      bad:
        description: A revision that is slow (default is the branch that this runs on)
        type: string
      filter:
        description: Benchmark filter (keeps the cases whose id holds this text)
        type: string
      budget:
        description: Budget in seconds, for each comparison
        type: string

permissions: {}

jobs:
  bisect-hosted:
    if: inputs.machine == 'hosted'
    runs-on: ubuntu-latest
    timeout-minutes: 360
    permissions:
      contents: read # and never more: this job runs the code of every commit that it tries
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          fetch-depth: 0
          persist-credentials: false
      - name: Set up the project
        run: bash .github/perfbot-setup.sh hosted
      - uses: ./.github/actions/bisect # zizmor: ignore[self-repository] actionlint refuses the $/ form
        with:
          machine: "hosted"
