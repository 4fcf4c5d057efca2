# perfbot knows the machine "hosted" by this file's name. To spare it runs, use [github] in perfbot's settings:
# a `paths:` filter here would leave a required status waiting for ever.
name: perfbot measure hosted
on:
  pull_request: { types: [opened, synchronize, reopened, ready_for_review, labeled, unlabeled, edited, converted_to_draft, closed, dequeued] }
  merge_group:
  push: { branches: ["main"] }
  workflow_dispatch:
    inputs:
      revision: { description: "Revision (default: the pull request's head, or the default branch)" }
      base: { description: "Base (default: the merge base, or the parent)" }
      pull_request: { description: Pull request to comment on }
      filter: { description: Keep the cases whose id holds this text }
      model_id: { description: Model id instead of the benchmarks' own }
      variants: { description: 'Variants, such as "eager compiled"' }
      set: { description: 'Parameters, such as "new_tokens=100 dtype=fp16"' }
      base_with: { description: 'Extra requirements for base, such as "torch==2.13"' }
      head_with: { description: 'Extra requirements for head, such as "torch==2.14"' }
      base_python: { description: Interpreter for base }
      head_python: { description: Interpreter for head }
      budget: { description: Budget in seconds }
      backfill: { description: Fill in history for OLD..NEW }
      bisect: { description: Find the slow commit in GOOD..BAD }
      nightly: { description: 'A nightly task, "push", "with" or "watch"' }
permissions: {}
cache-mode: none # or a pull request's code could plant entries in the default branch's cache
jobs:
  plan:
    if: (github.event.action != 'edited' || github.event.changes.base) && github.event.reason != 'MERGE'
    uses: $/.github/workflows/plan.yml
    with: { machine: "hosted" }
    permissions: { actions: read, contents: read, pull-requests: read, statuses: write }
  measure:
    needs: plan
    if: needs.plan.outputs.measure == 'true'
    runs-on: ubuntu-latest
    timeout-minutes: ${{ fromJSON(needs.plan.outputs.minutes) }}
    permissions: { contents: read } # and never more: this job runs the code of pull requests
    strategy: { fail-fast: false, matrix: { shard: "${{ fromJSON(needs.plan.outputs.shards) }}" } }
    concurrency: { group: "perfbot-hosted-${{ needs.plan.outputs.attempt == github.run_attempt && needs.plan.outputs.group || github.run_id }}-${{ matrix.shard }}", cancel-in-progress: "${{ github.event_name != 'push' }}" }
    env: { HF_TOKEN: "${{ needs.plan.outputs.trusted == 'true' && secrets.PERFBOT_HF_TOKEN || '' }}" } # never a fork's
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with: { persist-credentials: false, submodules: recursive }
      - uses: $/.github/actions/measure
        with: { set-up: 'bash .github/perfbot-setup.sh hosted', plan: "${{ needs.plan.outputs.plan }}", shard: "${{ matrix.shard }}" }
  report: # for a manual or nightly run; perfbot.yml reports on the rest
    needs: [plan, measure]
    if: always() && needs.plan.outputs.report == 'true'
    uses: $/.github/workflows/report.yml
    with: { plan: "${{ needs.plan.outputs.plan }}", result: "${{ needs.measure.result }}" }
    permissions: { actions: write, contents: write, issues: write, pull-requests: write, statuses: write }
