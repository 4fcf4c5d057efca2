# Reports results, and obeys /perfbot. These jobs can write, so they run only the default branch's code.
name: perfbot
run-name: "perfbot: ${{ github.event.workflow_run.display_title || github.event.issue.title }}"
on: # zizmor: ignore[dangerous-triggers]
  workflow_run: { types: [requested, completed], workflows: [perfbot measure hosted] }
  issue_comment: { types: [created] }
permissions: {}
jobs:
  report:
    uses: $/.github/workflows/report.yml
    permissions: { actions: write, contents: write, pull-requests: write, statuses: write }
  command:
    uses: $/.github/workflows/command.yml
    permissions: { actions: write, contents: read, pull-requests: write, statuses: write }
