# Measures on the machine "hosted", with a token that can only read. perfbot-report.yml posts the result,
# and knows the machine by this file's name. To spare the machine a run, use [github] in perfbot's settings:
# a `paths:` filter here would leave a required status waiting for ever.
name: perfbot measure hosted

on:
  pull_request:
    types: [opened, synchronize, reopened, ready_for_review, labeled, unlabeled, edited]
  merge_group:
  push:
    branches: ["main"]

permissions: {}

jobs:
  plan:
    # Of a pull request's edits, only a new base branch matters.
    if: github.event.action != 'edited' || github.event.changes.base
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
          machine: "hosted" # becomes `perfbot compare --machine`

  measure:
    if: needs.plan.outputs.measure == 'true'
    # A pull request's new commit cancels the old one's run. Pushes never cancel each other.
    concurrency:
      group: perfbot-hosted-${{ github.event.pull_request.number || github.run_id }}-${{ matrix.shard }}
      cancel-in-progress: true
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
