# Reports results, and obeys /perfbot. These jobs can write, so they run only the default branch's code.
name: perfbot
on: # zizmor: ignore[dangerous-triggers]
  workflow_dispatch: # publishes the dashboard
  workflow_run: { types: [completed], workflows: [perfbot measure cuda] }
  issue_comment: { types: [created] }
permissions: {}
jobs:
  pages:
    needs: report
    if: ${{ !cancelled() }}
    uses: acme/perfbot/.github/workflows/pages.yml@4444444444444444444444444444444444444444
    permissions: { contents: read, pages: write, id-token: write }
  report:
    uses: acme/perfbot/.github/workflows/report.yml@4444444444444444444444444444444444444444
    permissions: { actions: read, contents: write, pull-requests: write, statuses: write }
  command:
    uses: acme/perfbot/.github/workflows/command.yml@4444444444444444444444444444444444444444
    permissions: { actions: write, contents: read, pull-requests: write, statuses: write }
