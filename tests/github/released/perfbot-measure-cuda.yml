# perfbot knows the machine "cuda" by this file's name. To spare it runs, use [github] in perfbot's settings:
# a `paths:` filter here would leave a required status waiting for ever.
name: perfbot measure cuda
on:
  schedule: [{ cron: "23 2 * * *" }] # the nightly watch
  pull_request: { types: [opened, synchronize, reopened, ready_for_review, labeled, unlabeled, edited] }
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
      budget: { description: Budget in seconds }
      backfill: { description: Fill in history for OLD..NEW }
      bisect: { description: Find the slow commit in GOOD..BAD }
permissions: {}
cache-mode: none # or a pull request's code could plant entries in the default branch's cache
jobs:
  plan:
    if: github.event.action != 'edited' || github.event.changes.base
    uses: acme/perfbot/.github/workflows/plan.yml@4444444444444444444444444444444444444444
    with: { machine: "cuda" }
    permissions: { contents: read, pull-requests: read }
  measure:
    needs: plan
    if: needs.plan.outputs.measure == 'true'
    runs-on: [self-hosted, linux, "cuda"]
    timeout-minutes: ${{ fromJSON(needs.plan.outputs.minutes) }}
    permissions: { contents: read } # and never more: this job runs the code of pull requests
    strategy: { fail-fast: false, matrix: { shard: "${{ fromJSON(needs.plan.outputs.shards) }}" } }
    concurrency: { group: "perfbot-cuda-${{ github.event.number || github.run_id }}-${{ matrix.shard }}", cancel-in-progress: true }
    env: { HF_TOKEN: "${{ needs.plan.outputs.trusted == 'true' && secrets.PERFBOT_HF_TOKEN || '' }}" } # never a fork's
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with: { persist-credentials: false, submodules: recursive }
      - run: bash .github/perfbot-setup.sh cuda
      - uses: acme/perfbot/.github/actions/measure@4444444444444444444444444444444444444444
        with: { plan: "${{ needs.plan.outputs.plan }}", shard: "${{ matrix.shard }}", require-device: cuda }
  report: # for a dispatch or the watch; perfbot.yml reports on the rest
    needs: [plan, measure]
    if: always() && needs.plan.outputs.report == 'true'
    uses: acme/perfbot/.github/workflows/report.yml@4444444444444444444444444444444444444444
    with: { plan: "${{ needs.plan.outputs.plan }}", result: "${{ needs.measure.result }}" }
    permissions: { actions: read, contents: write, pull-requests: write, statuses: write }
