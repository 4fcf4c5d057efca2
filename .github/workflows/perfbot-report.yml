# Posts what a measure workflow found. It can write, so it checks out only the default branch.
name: perfbot report
run-name: perfbot report (${{ github.event.workflow_run.event }})

# A fork's run cannot comment, so this has to follow it. It treats the artifacts as untrusted data.
on: # zizmor: ignore[dangerous-triggers]
  workflow_run:
    types: [completed]
    workflows:
      - perfbot measure hosted

permissions: {}

jobs:
  # No concurrency group: it would drop waiting reports. Reports that meet keep each other's sections.
  report:
    if: github.event.workflow_run.conclusion != 'skipped'
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      actions: read # download the results
      contents: write # add them to the data branch
      pull-requests: write # the comment
      statuses: write # the verdict
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          ref: ${{ github.event.repository.default_branch }}
          persist-credentials: false
      - uses: ./.github/actions/report # zizmor: ignore[self-repository] actionlint refuses the $/ form
