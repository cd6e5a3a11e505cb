name: tunegate nightly and refresh
on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:
    inputs:
      marker: { type: string, description: "One hardware marker. Default: all." }
      refresh: { type: boolean, description: "Open a pull request with fresh baselines." }
      reason: { type: string, description: "Why worse figures are accepted." }
permissions: {}
concurrency:
  group: tunegate-nightly
  queue: max

jobs:
  list:
    runs-on: ubuntu-latest
    permissions:
      contents: read
    outputs:
      jobs: ${{ steps.list.outputs.jobs }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - run: exec bash ci/install-tunegate.sh
      - id: list
        run: exec tunegate gate jobs -- "$MARKER"
        env:
          MARKER: ${{ inputs.marker }}

  measure:
    needs: list
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.list.outputs.jobs) }}
    concurrency:
      group: tunegate-nightly-${{ matrix.marker }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 720
    permissions:
      contents: read
    env:
      MARKER: ${{ matrix.marker }}
      LAUNCHES: ${{ inputs.refresh && 4 || 0 }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          fetch-depth: 0
      - run: exec bash ci/install-tunegate.sh
      # Where ci/gate.toml has a `build`, the head is compared with the commit of the last good night,
      # which may be the head itself. Before any good night, it is compared with the last commit that is a day old.
      - id: base
        run: |
          sha=$(git show "origin/tunegate-history:last-good/$MARKER" 2>/dev/null | sed -n 1p || true)
          if ! git merge-base --is-ancestor "$sha" HEAD 2>/dev/null; then
            sha=$(git rev-list -1 --first-parent --before='25 hours ago' HEAD~1 2>/dev/null || true)
          fi
          echo "sha=${sha:-$(git rev-list --first-parent HEAD | tail -1)}" >>"$GITHUB_OUTPUT"
          # A loss of speed is profiled only on its first night.
          git show "origin/tunegate-history:losses/$MARKER" >"$RUNNER_TEMP/losses" 2>/dev/null || true
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          ref: ${{ steps.base.outputs.sha }}
          path: .tunegate/base
          persist-credentials: false
      # A cancelled job signals only the step's shell. With exec, that is tunegate, which frees the GPUs.
      - run: |
          exec tunegate gate measure "$MARKER" --run "results/$MARKER" --base .tunegate/base --allow-same \
            --launches "$LAUNCHES" ${PROFILE:+--profile} --known-losses "$RUNNER_TEMP/losses"
        env:
          PROFILE: ${{ inputs.refresh != true && 'yes' || '' }}
        # A refresh is wanted most when the old baseline fails, and it judges the run itself.
        continue-on-error: ${{ inputs.refresh == true }}
      - if: ${{ !cancelled() }}
        run: |
          tunegate report "results/$MARKER" >>"$GITHUB_STEP_SUMMARY" || true
          tunegate report "results/$MARKER" -o "results/$MARKER/report.html" || true
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@b7c566a772e6b6bfb58ed0dc250532a479d7789f # v6.0.0
        with:
          name: tunegate-${{ matrix.marker }}
          path: results
          overwrite: true

  # GitHub would keep a job that no runner takes in its queue for a day.
  watch:
    needs: list
    runs-on: ubuntu-latest
    permissions:
      actions: read # the state of jobs
      contents: read
    outputs:
      unserved: ${{ steps.watch.outputs.unserved }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - run: exec bash ci/install-tunegate.sh
      - id: watch
        run: exec tunegate gate watch "$JOBS"
        env:
          GITHUB_TOKEN: ${{ github.token }}
          JOBS: ${{ needs.list.outputs.jobs }}

  give-up:
    needs: watch
    if: needs.watch.outputs.unserved != '[]'
    strategy:
      fail-fast: false
      matrix:
        marker: ${{ fromJSON(needs.watch.outputs.unserved) }}
    # Entering a measuring job's group cancels that job.
    concurrency:
      group: tunegate-nightly-${{ matrix.marker }}
      cancel-in-progress: true
    runs-on: ubuntu-latest
    steps:
      - run: exec false

  history:
    needs: measure
    if: ${{ !cancelled() && (github.event_name == 'schedule' || github.ref_name == github.event.repository.default_branch) }}
    runs-on: ubuntu-latest
    permissions:
      contents: write # the history's branch
      issues: write # a new shift
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - run: exec bash ci/install-tunegate.sh
      - uses: actions/download-artifact@37930b1c2abaa49bbe596cd826c3c89aef350131 # v7.0.0
        with:
          pattern: tunegate-*
          merge-multiple: true
          path: ${{ runner.temp }}/results
      - run: exec bash ci/keep-history.sh "$RUNNER_TEMP/results"
        env:
          GH_TOKEN: ${{ github.token }}
          # A refresh with a reason accepts what got worse.
          ACCEPT: ${{ inputs.refresh == true && inputs.reason != '' }}

  refresh:
    needs: measure
    # One marker that was not measured must not keep the others from their baselines.
    if: ${{ !cancelled() && inputs.refresh }}
    runs-on: ubuntu-latest
    permissions:
      contents: write # the branch
      pull-requests: write # its pull request
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - run: exec bash ci/install-tunegate.sh
      - uses: actions/download-artifact@37930b1c2abaa49bbe596cd826c3c89aef350131 # v7.0.0
        with:
          pattern: tunegate-*
          merge-multiple: true
          path: ${{ runner.temp }}/results
      - run: exec bash ci/propose-baselines.sh "$RUNNER_TEMP"/results/*
        env:
          GH_TOKEN: ${{ github.token }}
          REASON: ${{ inputs.reason }}
