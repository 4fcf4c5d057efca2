# Validates a run's results, then writes the step summary, the data branch, the comment and the status.
# It can write, so it checks out only the default branch, and treats the artifacts as untrusted data.
name: perfbot report (reusable)

on:
  workflow_call:
    inputs:
      runs-on:
        description: The label of the runner for these jobs. The default is the variable PERFBOT_RUNS_ON, or ubuntu-latest.
        type: string
        default: ""
      plan:
        description: In a run that reports for itself, its plan. After a `workflow_run`, leave it out.
        type: string
        default: ""
      result:
        description: With a plan, the measure job's result.
        type: string
        default: ""

# The jobs take the caller's permissions. Naming them here would stop a caller that grants fewer from starting at all.
jobs:
  # No concurrency group: it would drop waiting reports. Reports that meet keep each other's sections.
  # When a run is requested, only a fork's needs this job: any other sets its own pending status.
  report:
    if: >-
      inputs.plan != '' || (github.event_name == 'workflow_run' && github.event.workflow_run.conclusion != 'skipped'
      && github.event.workflow_run.event != 'workflow_dispatch' && github.event.workflow_run.event != 'schedule'
      && (github.event.action != 'requested' || github.event.workflow_run.head_repository.full_name != github.repository))
    runs-on: ${{ inputs.runs-on || vars.PERFBOT_RUNS_ON || 'ubuntu-latest' }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          ref: ${{ github.event.repository.default_branch }}
          persist-credentials: false
          filter: blob:none # later fetches then bring only the files that are read
      # Outside the checkout, so that an artifact can replace none of its files.
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        # What did not arrive is reported as missing.
        continue-on-error: true
        with:
          pattern: perfbot-*
          path: ${{ runner.temp }}/perfbot-artifacts
          run-id: ${{ github.event.workflow_run.id || github.run_id }}
          github-token: ${{ github.token }}
      - uses: $/.github/actions/install
      - id: report
        run: perfbot github report --plan "$PLAN" --result "$RESULT" --folder "$RUNNER_TEMP/perfbot-artifacts"
        env:
          PLAN: ${{ inputs.plan }}
          RESULT: ${{ inputs.result }}
          GITHUB_TOKEN: ${{ github.token }}
      - id: subject
        name: Find the status that this job owes
        if: (failure() || cancelled()) && steps.report.outputs.told != 'true' && github.event.action != 'requested'
        env:
          PLAN: ${{ inputs.plan }}
        run: |
          if [ -n "$(find "$RUNNER_TEMP/perfbot-artifacts" -name idle 2>/dev/null)" ]; then exit 0; fi
          jq --raw-output --argjson plan "${PLAN:-null}" '
            if $plan then
              $plan | select(.pull_request and (.narrowed | not)) | "commit=\(.pairs[0].head)", "context=perfbot/\(.machine)"
            else
              .workflow_run | (.path | capture("perfbot-measure-(?<name>[a-z0-9-]+)[.]yml").name) as $machine
              | "commit=\(.head_sha)", "context=perfbot/\($machine)\(if .event == "push" then " (push)" else "" end)"
            end' "$GITHUB_EVENT_PATH" >>"$GITHUB_OUTPUT"
      - if: always() && steps.subject.outputs.commit
        uses: $/.github/actions/failed
        with:
          commit: ${{ steps.subject.outputs.commit }}
          context: ${{ steps.subject.outputs.context }}
