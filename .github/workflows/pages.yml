# Publishes the dashboard. It takes nothing from the run that it follows: only the default branch and the data branch.
name: perfbot pages (reusable)

on:
  workflow_call:
    inputs:
      runs-on:
        description: The label of the runner for these jobs. The default is the variable PERFBOT_RUNS_ON, or ubuntu-latest.
        type: string
        default: ""
      project:
        description: The folder of the project whose dashboard is published.
        type: string
        default: .

permissions: {}

jobs:
  publish:
    if: >-
      github.event_name != 'issue_comment' && github.event.action != 'requested'
      && github.event.workflow_run.event != 'pull_request' && github.event.workflow_run.event != 'merge_group'
    runs-on: ${{ inputs.runs-on || vars.PERFBOT_RUNS_ON || 'ubuntu-latest' }}
    timeout-minutes: 30
    concurrency: perfbot-pages
    permissions:
      contents: read
      pages: write # publish the site
      id-token: write # prove to Pages which workflow is publishing
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    defaults:
      run:
        working-directory: ${{ inputs.project }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          ref: ${{ github.event.repository.default_branch }}
          persist-credentials: false
          fetch-depth: 0 # the charts follow git's order
      - uses: $/.github/actions/install
      - id: check
        name: Check that the site is perfbot's and no more public than the repository, and fetch the results
        run: perfbot github pages && perfbot sync
        env:
          GITHUB_TOKEN: ${{ github.token }}
      - run: perfbot site "$RUNNER_TEMP/site"
      - id: upload
        uses: actions/upload-pages-artifact@fc324d3547104276b827a68afc52ff2a11cc49c9 # v5.0.0
        with:
          path: ${{ runner.temp }}/site
      # Pages serves only the first deployment of a version, and takes only a commit as one. actions/deploy-pages
      # always names the default branch's tip, which has not moved when a second machine or a backfill reports.
      - id: deploy
        env:
          ARTIFACT: ${{ steps.upload.outputs.artifact_id }}
          DATA_BRANCH: ${{ steps.check.outputs.data_branch }}
          GITHUB_TOKEN: ${{ github.token }}
        run: |
          set -o pipefail
          ask() { curl --silent --show-error --fail-with-body --retry 3 --header "Authorization: Bearer $1" "${@:2}"; }
          version=$(git rev-parse --quiet --verify "refs/remotes/origin/$DATA_BRANCH" || git rev-parse HEAD)
          identity=$(ask "$ACTIONS_ID_TOKEN_REQUEST_TOKEN" "$ACTIONS_ID_TOKEN_REQUEST_URL" | jq --raw-output .value)
          deployments=$GITHUB_API_URL/repos/$GITHUB_REPOSITORY/pages/deployments
          request="{\"artifact_id\": $ARTIFACT, \"pages_build_version\": \"$version\", \"oidc_token\": \"$identity\"}"
          reply=$(ask "$GITHUB_TOKEN" --data "$request" "$deployments") || { echo "$reply"; exit 1; }
          echo "page_url=$(jq --raw-output .page_url <<<"$reply")" >>"$GITHUB_OUTPUT"
          id=$(jq --raw-output --arg version "$version" '.id // $version' <<<"$reply")
          while true; do
            status=$(ask "$GITHUB_TOKEN" "$deployments/$id" | jq --raw-output .status)
            case $status in
              succeed) break ;;
              *_failed | *_cancelled | *_lost) echo "::error::Pages ended the deployment with $status. Run this job again."; exit 1 ;;
            esac
            sleep 5
          done
