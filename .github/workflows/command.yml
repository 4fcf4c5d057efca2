# Obeys `/perfbot run` and `/perfbot accept`. Anyone can comment, so perfbot asks GitHub for their access first,
# and never passes the text to a shell.
name: perfbot command (reusable)

on:
  workflow_call:
    inputs:
      runs-on:
        description: The label of the runner for these jobs. The default is the variable PERFBOT_RUNS_ON, or ubuntu-latest.
        type: string
        default: ""

permissions: {}

jobs:
  command:
    if: github.event.issue.pull_request && startsWith(github.event.comment.body, '/perfbot')
    runs-on: ${{ inputs.runs-on || vars.PERFBOT_RUNS_ON || 'ubuntu-latest' }}
    timeout-minutes: 30
    permissions:
      actions: write # start the machines' workflows
      contents: read
      pull-requests: write # record an acceptance, and answer
      statuses: write # pending once a run is asked for, and green once accepted
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          ref: ${{ github.event.repository.default_branch }}
          persist-credentials: false
          filter: blob:none # later fetches then bring only the files that are read
      - uses: $/.github/actions/install
      - run: perfbot github obey
        env:
          GITHUB_TOKEN: ${{ github.token }}
