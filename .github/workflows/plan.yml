# Works out what a machine is to measure, if anything, from the event and the default branch's settings.
name: perfbot plan (reusable)

on:
  workflow_call:
    inputs:
      runs-on:
        description: The label of the runner for these jobs. The default is the variable PERFBOT_RUNS_ON, or ubuntu-latest.
        type: string
        default: ""
      machine:
        description: The machine's name, as in the file name of its workflow.
        type: string
        required: true
    outputs:
      measure:
        description: "`true` if there is something to measure."
        value: ${{ jobs.plan.outputs.measure }}
      plan:
        description: For the measure action and the report workflow.
        value: ${{ jobs.plan.outputs.plan }}
      shards:
        description: The shards' numbers as a JSON list, for the matrix.
        value: ${{ jobs.plan.outputs.shards }}
      minutes:
        description: A time limit for the measure job.
        value: ${{ jobs.plan.outputs.minutes }}
      trusted:
        description: "`true` if none of the code is a fork's, so that the measure job may have a secret."
        value: ${{ jobs.plan.outputs.trusted }}
      report:
        description: "`true` if the run must report for itself, as one that a workflow dispatched starts no other."
        value: ${{ jobs.plan.outputs.report }}
      group:
        description: The measure job's concurrency group, if a newer job is to replace it.
        value: ${{ jobs.plan.outputs.group }}
      attempt:
        description: The attempt that made the plan. A job that is run again with an old plan must stay out of the group.
        value: ${{ jobs.plan.outputs.attempt }}

# The jobs take the caller's permissions. Naming them here would stop a caller that grants fewer from starting at all.
jobs:
  plan:
    runs-on: ${{ inputs.runs-on || vars.PERFBOT_RUNS_ON || 'ubuntu-latest' }}
    timeout-minutes: 30
    outputs:
      measure: ${{ steps.plan.outputs.measure }}
      plan: ${{ steps.plan.outputs.plan }}
      shards: ${{ steps.plan.outputs.shards }}
      minutes: ${{ steps.plan.outputs.minutes }}
      trusted: ${{ steps.plan.outputs.trusted }}
      report: ${{ steps.plan.outputs.report }}
      group: ${{ steps.plan.outputs.group }}
      stop: ${{ steps.plan.outputs.stop }}
      attempt: ${{ github.run_attempt }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          ref: ${{ github.event.repository.default_branch }}
          persist-credentials: false
          filter: blob:none # later fetches then bring only the files that are read
      - uses: $/.github/actions/install
      - id: plan
        run: perfbot github plan --machine "$MACHINE"
        env:
          MACHINE: ${{ inputs.machine }}
          GITHUB_TOKEN: ${{ github.token }}
      # The report job cannot see why nothing was measured. This note tells it that nothing is missing.
      - if: steps.plan.outputs.note
        run: echo "Nothing was to be measured." > "$RUNNER_TEMP/$NOTE"
        env:
          NOTE: ${{ steps.plan.outputs.note }}
      - if: steps.plan.outputs.note
        uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: perfbot-note
          path: ${{ runner.temp }}/${{ steps.plan.outputs.note }}
          overwrite: true
          retention-days: 14
      # No report follows a dispatch that has no plan, and whoever started it has set the status to pending.
      - if: >-
          failure() && github.event.inputs.pull_request && github.event.inputs.revision && !github.event.inputs.base
          && !github.event.inputs.filter && !github.event.inputs.set && !github.event.inputs.variants && !github.event.inputs.model_id
          && !github.event.inputs.base_with && !github.event.inputs.head_with
          && !github.event.inputs.base_python && !github.event.inputs.head_python
        uses: $/.github/actions/failed
        with:
          commit: ${{ github.event.inputs.revision }}
          context: perfbot/${{ inputs.machine }}

  # Entering the concurrency group of a measure job cancels that job, whether it waits or runs.
  stop:
    needs: plan
    if: needs.plan.outputs.stop
    runs-on: ${{ inputs.runs-on || vars.PERFBOT_RUNS_ON || 'ubuntu-latest' }}
    timeout-minutes: 5
    permissions: {}
    strategy:
      fail-fast: false
      matrix:
        shard: ${{ fromJSON(needs.plan.outputs.shards) }}
    concurrency:
      group: perfbot-${{ inputs.machine }}-${{ needs.plan.outputs.stop }}-${{ matrix.shard }}
      cancel-in-progress: true
    steps:
      - run: echo "Ended the job that nobody wants any more, if there was one."
