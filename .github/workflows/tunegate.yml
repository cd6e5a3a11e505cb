name: tunegate
# The workflow and the harness must be the base branch's, and forks need a status. A pull request's code runs
# only in the measuring job: after a maintainer's label, with a read-only token and no secrets.
# In a merge queue GitHub takes this file from the queued commit, so review a change to it before you queue that.
on: # zizmor: ignore[dangerous-triggers]
  pull_request_target:
    types: [opened, reopened, synchronize, labeled, unlabeled, ready_for_review, converted_to_draft, closed]
  merge_group:
permissions: {}

jobs:
  decide:
    # One job at a time writes a pull request's statuses and its comment.
    concurrency:
      group: tunegate-${{ github.event.pull_request.number || github.sha }}-write-status
      queue: max
    runs-on: ubuntu-latest
    timeout-minutes: 20
    permissions:
      contents: read
      pull-requests: write # labels and the comment
      statuses: write # approvals and the gate
    outputs:
      sha: ${{ steps.decide.outputs.sha }}
      merge_base: ${{ steps.decide.outputs.merge_base }}
      start: ${{ steps.decide.outputs.start }}
      stop: ${{ steps.decide.outputs.stop }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          ref: ${{ github.event.merge_group.base_sha }} # empty for a pull request, which gives the base branch
          persist-credentials: false
      - run: exec bash ci/install-tunegate.sh
      - id: decide
        run: exec tunegate gate decide
        env:
          GITHUB_TOKEN: ${{ github.token }}

  stop:
    needs: decide
    if: needs.decide.outputs.stop != '[]'
    strategy:
      fail-fast: false
      matrix:
        marker: ${{ fromJSON(needs.decide.outputs.stop) }}
    # Entering a measuring job's group cancels that job.
    concurrency:
      group: tunegate-${{ github.event.pull_request.number }}-${{ matrix.marker }}
      cancel-in-progress: true
    runs-on: ubuntu-latest
    steps:
      - run: "true"

  tier:
    needs: decide
    if: needs.decide.outputs.start != '[]'
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.decide.outputs.start) }}
    permissions:
      actions: read # for its watching job alone
      contents: read
      pull-requests: write # for its publishing job alone
      statuses: write # for its publishing job alone
    # actionlint does not know the $/ form.
    uses: ./.github/workflows/tunegate-tier.yml # zizmor: ignore[self-repository]
    with:
      tier: ${{ matrix.tier }}
      jobs: ${{ toJSON(matrix.jobs) }}
      sha: ${{ needs.decide.outputs.sha }}
      merge_base: ${{ needs.decide.outputs.merge_base }}

  # A job that broke must not leave a status pending. This one installs nothing, since that may be what broke.
  settle:
    needs: [decide, tier]
    if: always() && github.event.pull_request && (needs.decide.result != 'success' || (needs.tier.result != 'success' && needs.tier.result != 'skipped'))
    concurrency:
      group: tunegate-${{ github.event.pull_request.number }}-write-status
      queue: max
    runs-on: ubuntu-latest
    timeout-minutes: 20
    permissions:
      statuses: write # the gate
    steps:
      - shell: bash
        run: |
          api() {
            curl --silent --show-error --fail --retry 5 --retry-all-errors --header "Authorization: Bearer $TOKEN" \
              "$GITHUB_API_URL/repos/$GITHUB_REPOSITORY/$1" "${@:2}"
          }
          api "commits/$SHA/status?per_page=100" --output status.json
          jq --compact-output --arg run "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/actions/runs/$GITHUB_RUN_ID" '
            .statuses[] | select(.state == "pending" and .target_url == $run)
            | {context, target_url, state: "error", description: "The run ended with no result. Add the label again"}
          ' status.json | while read -r status; do api "statuses/$SHA" --data "$status"; done
        env:
          TOKEN: ${{ github.token }}
          SHA: ${{ needs.decide.outputs.sha || github.event.pull_request.head.sha }}
