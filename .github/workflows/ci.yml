name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    # clang-format's output differs between versions; the project's is Debian 12's.
    container: debian:12
    timeout-minutes: 30
    steps:
      # Without git, the checkout is an archive, and the linters ask git for the tracked files.
      - run: apt-get update && apt-get install -y --no-install-recommends ca-certificates git
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: .ci/run
