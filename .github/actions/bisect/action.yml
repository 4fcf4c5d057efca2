name: Bisect with perfbot
description: >-
  Bisects the range in the dispatch's inputs, or the watch's change points. Runs in a checkout with all history,
  and needs no token. A slowdown does not fail the job.

inputs:
  machine:
    description: The machine's name, as in the file name of its measure workflow.
    required: true
  plan:
    description: In the watch, the plan job's output. The results are then uploaded.
    default: ""
  python:
    description: The interpreter for the benchmarks. The default is the `python` setting, or else the one on the PATH.
    default: ""

runs:
  using: composite
  steps:
    - id: install
      shell: bash
      run: bash "$GITHUB_ACTION_PATH/../install/install.sh"
    - shell: bash
      env:
        PERFBOT: ${{ steps.install.outputs.perfbot }}
        FOLDER: ${{ steps.install.outputs.folder }}
        MACHINE: ${{ inputs.machine }}
        PLAN: ${{ inputs.plan }}
        WORKERS_PYTHON: ${{ inputs.python }}
      run: |
        exec "$PERFBOT" github bisect --machine "$MACHINE" --plan "$PLAN" --python "$WORKERS_PYTHON" \
          --folder "$FOLDER/results"
    - if: always() && inputs.plan != '' && steps.install.outcome == 'success'
      uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
      with:
        name: perfbot-watch
        path: ${{ steps.install.outputs.folder }}/results
        if-no-files-found: error
        overwrite: true
        retention-days: 14
