name: Report with perfbot
description: >-
  Validates a measure run's results, then writes the step summary, the data branch, the comment and the status.
  Runs in a checkout of the default branch, and never of a pull request.

inputs:
  plan:
    description: In a dispatch, the plan action's output. After a `workflow_run`, leave it out.
    default: ""
  result:
    description: In a dispatch, the measure job's result.
    default: ""
  token:
    description: A token that can read actions, and write contents, pull requests and statuses.
    default: ${{ github.token }}

runs:
  using: composite
  steps:
    - id: install
      shell: bash
      run: bash "$GITHUB_ACTION_PATH/../install/install.sh"
    # Outside the checkout, so that an artifact can replace none of its files.
    - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
      # What did not arrive is reported as missing.
      continue-on-error: true
      with:
        pattern: perfbot-*
        path: ${{ runner.temp }}/perfbot-artifacts
        run-id: ${{ github.event.workflow_run.id || github.run_id }}
        github-token: ${{ inputs.token }}
    - shell: bash
      env:
        PERFBOT: ${{ steps.install.outputs.perfbot }}
        PLAN: ${{ inputs.plan }}
        RESULT: ${{ inputs.result }}
        GITHUB_TOKEN: ${{ inputs.token }}
      run: |
        "$PERFBOT" github report --plan "$PLAN" --result "$RESULT" --folder "$RUNNER_TEMP/perfbot-artifacts"
