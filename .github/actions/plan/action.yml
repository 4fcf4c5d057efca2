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
        FOLDER: ${{ steps.install.outputs.folder }}
        MACHINE: ${{ inputs.machine }}
        GITHUB_TOKEN: ${{ inputs.token }}
      run: |
        "$PERFBOT" github plan --machine "$MACHINE"
        echo "This event changes nothing for perfbot." > "$FOLDER/idle"
    # The report job cannot see why a run began. This tells it to leave the last result standing.
    - if: steps.plan.outputs.idle == 'true'
      uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
      with:
        name: perfbot-idle
        path: ${{ steps.install.outputs.folder }}/idle
        overwrite: true
        retention-days: 1
