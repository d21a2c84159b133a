name: CI

on:
  pull_request:
  push:
    branches: [main]
  # The release workflow calls it.
  workflow_call:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: ./.github/actions/set-up
      # etcd 3.2, MinIO and the linters come from conda-forge.
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: ${{ runner.temp }}/bin/micromamba
          init-shell: none
      - run: PATH=$RUNNER_TEMP/bin:$PATH .ci/run
