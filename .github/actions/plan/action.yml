name: Plan with perfbot
description: Works out which commits a machine is to measure, if any. Runs in a checkout of the default branch.

inputs:
  machine:
    description: The machine's name, as in the file name of its measure workflow.
    required: true
  token:
    description: A token that can read the repository and its pull requests.
    default: ${{ github.token }}

outputs:
  measure:
    description: "`true` if there is something to measure."
    value: ${{ steps.plan.outputs.measure }}
  plan:
    description: For the measure and report actions.
    value: ${{ steps.plan.outputs.plan }}
  shards:
    description: The shards' numbers as a JSON list, for the matrix.
    value: ${{ steps.plan.outputs.shards }}
  minutes:
    description: A time limit for the measure job.
    value: ${{ steps.plan.outputs.minutes }}

runs:
  using: composite
  steps:
    - id: install
      shell: bash
      run: bash "$GITHUB_ACTION_PATH/../install/install.sh"
    - id: plan
      shell: bash
      env:
        PERFBOT: ${{ steps.install.outputs.perfbot }}
        MACHINE: ${{ inputs.machine }}
        GITHUB_TOKEN: ${{ inputs.token }}
      run: |
        "$PERFBOT" github plan --machine "$MACHINE"
    # The report job cannot see why nothing was measured. This note tells it that nothing is missing.
    - if: steps.plan.outputs.note
      shell: bash
      env:
        FILE: ${{ steps.install.outputs.folder }}/${{ steps.plan.outputs.note }}
      run: echo "Nothing was to be measured." > "$FILE"
    - if: steps.plan.outputs.note
      uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
      with:
        name: perfbot-note
        path: ${{ steps.install.outputs.folder }}/${{ steps.plan.outputs.note }}
        overwrite: true
        retention-days: 14
