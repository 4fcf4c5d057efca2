name: Measure with perfbot
description: Measures one shard of a plan, or bisects, and uploads the results. A slowdown does not fail the job.

inputs:
  plan:
    description: The plan workflow's output.
    required: true
  shard:
    description: This job's shard, counted from 1.
    default: "1"
  set-up:
    description: A bash command that prepares the benchmarks' environment. It runs after the fetch, and gets no token.
    default: ""
  python:
    description: The interpreter for the benchmarks. The default is the `python` setting, or else the one on the PATH.
    default: ""
  require-device:
    description: "`cuda` or `mps`: the job fails unless that device is there and used."
    default: ""
  counts-only:
    description: "`true` counts and checks outputs, and times nothing."
    default: "false"
  token:
    description: A token that can read the repository. It fetches the commits and submodules, and the benchmarks do not get it.
    default: ${{ github.token }}

runs:
  using: composite
  steps:
    - id: install
      shell: bash
      run: bash "$GITHUB_ACTION_PATH/../install/install.sh"
    # A step of its own, since a benchmark can read the environment of the process that started it.
    - id: fetch
      name: Fetch the commits
      # The next step then records what is missing, for the comment.
      continue-on-error: true
      shell: bash
      env:
        PERFBOT: ${{ steps.install.outputs.perfbot }}
        PLAN: ${{ inputs.plan }}
        GITHUB_TOKEN: ${{ inputs.token }}
      run: |
        "$PERFBOT" github fetch --plan "$PLAN"
    # This note tells the report job that nothing is missing.
    - if: steps.fetch.outputs.overtaken
      shell: bash
      env:
        FOLDER: ${{ steps.install.outputs.folder }}
      run: mkdir "$FOLDER/results" && echo "A newer commit has overtaken this job." >"$FOLDER/results/idle"
    - name: Set up
      if: inputs.set-up && !steps.fetch.outputs.overtaken
      shell: bash
      env:
        SET_UP: ${{ inputs.set-up }}
        PROJECT: ${{ steps.fetch.outputs.project }}
        PLAN: ${{ inputs.plan }}
      run: |
        # The script may be a fork's, and the runner's own environment may hold a token.
        if [[ $PLAN == *'"trusted":false'* ]]; then unset HF_TOKEN HUGGING_FACE_HUB_TOKEN; fi
        cd "${PROJECT:-.}" && bash -ec "$SET_UP"
    - if: ${{ !steps.fetch.outputs.overtaken }}
      shell: bash
      env:
        PERFBOT: ${{ steps.install.outputs.perfbot }}
        FOLDER: ${{ steps.install.outputs.folder }}
        PLAN: ${{ inputs.plan }}
        SHARD: ${{ inputs.shard }}
        WORKERS_PYTHON: ${{ inputs.python }}
        DEVICE: ${{ inputs.require-device }}
        COUNTS_ONLY: ${{ inputs.counts-only }}
      run: |
        exec "$PERFBOT" github measure --plan "$PLAN" --shard "$SHARD" --python "$WORKERS_PYTHON" \
          --require-device "$DEVICE" --counts-only "$COUNTS_ONLY" --folder "$FOLDER/results"
    - if: always() && steps.install.outcome == 'success'
      uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
      with:
        name: perfbot-shard-${{ inputs.shard }}
        path: ${{ steps.install.outputs.folder }}/results
        # A bisection on request has only its step summary.
        if-no-files-found: ignore
        overwrite: true
        retention-days: 14
