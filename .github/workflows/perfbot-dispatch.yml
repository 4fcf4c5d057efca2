# Measures on request: from the Actions tab, `perfbot github dispatch`, or the comment `/perfbot run`.
name: perfbot dispatch
run-name: perfbot dispatch on ${{ inputs.machine }}

on:
  workflow_dispatch:
    inputs:
      machine:
        description: Machine
        type: choice
        default: "hosted"
        options: ["hosted"]
      revision:
        description: Revision to measure (default is the pull request's head, or the default branch)
        type: string
      base:
        description: Base to compare with (default is the merge base, or the parent)
        type: string
      pull_request:
        description: Pull request number, to comment on
        type: string
      filter:
        description: Benchmark filter (keeps the cases whose id holds this text)
        type: string
      model_id:
        description: Model id, instead of the benchmarks' own
        type: string
      variants:
        description: Variants, such as "eager compiled"
        type: string
      budget:
        description: Budget in seconds
        type: string
      backfill:
        description: Range of commits whose history to fill in, as OLD..NEW
        type: string

permissions: {}

jobs:
  plan:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      contents: read
      pull-requests: read # its labels and its head
    outputs:
      measure: ${{ steps.plan.outputs.measure }}
      plan: ${{ steps.plan.outputs.plan }}
      shards: ${{ steps.plan.outputs.shards }}
      minutes: ${{ steps.plan.outputs.minutes }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          ref: ${{ github.event.repository.default_branch }}
          persist-credentials: false
      - id: plan
        uses: ./.github/actions/plan # zizmor: ignore[self-repository] actionlint refuses the $/ form
        with:
          machine: ${{ inputs.machine }} # becomes `perfbot compare --machine`

  measure-hosted:
    if: inputs.machine == 'hosted'
    needs: plan
    runs-on: ubuntu-latest
    timeout-minutes: ${{ fromJSON(needs.plan.outputs.minutes) }}
    permissions:
      contents: read # and never more: this job runs the code of pull requests
    strategy:
      fail-fast: false
      matrix:
        shard: ${{ fromJSON(needs.plan.outputs.shards) }}
    steps:
      # This checkout serves the set-up. perfbot makes its own of the two commits that it compares.
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      # Your set-up goes in this script, or in more steps here. Use no Actions cache in this job.
      - name: Set up the project
        run: bash .github/perfbot-setup.sh hosted
      - uses: ./.github/actions/measure # zizmor: ignore[self-repository] actionlint refuses the $/ form
        with:
          plan: ${{ needs.plan.outputs.plan }}
          shard: ${{ matrix.shard }}

  # A run that a workflow dispatched starts no perfbot-report.yml, so it reports for itself.
  report:
    needs: [plan, measure-hosted]
    if: always() && needs.plan.result == 'success'
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      actions: read # download the results
      contents: write # add them to the data branch
      pull-requests: write # the comment
      statuses: write # the verdict
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          ref: ${{ github.event.repository.default_branch }}
          persist-credentials: false
      - uses: ./.github/actions/report # zizmor: ignore[self-repository] actionlint refuses the $/ form
        with:
          plan: ${{ needs.plan.outputs.plan }}
          result: ${{ needs[format('measure-{0}', inputs.machine)].result }}
