name: Change

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: change-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  tests:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
      - run: cargo fmt --all --check
      - run: cargo clippy --locked --workspace --all-targets -- -D warnings
      - run: cargo test --locked --workspace
      - run: cargo test --locked --manifest-path examples/own-store/Cargo.toml --target-dir target
      - run: cargo run --locked -- report current REPORT.md

  gate:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
      - run: cargo run --locked --release -- verify --profile ci
      - if: ${{ !cancelled() }}
        run: cat crashgate-out/REPORT.md >> "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v6
        with:
          name: gate
          path: crashgate-out

  fuzz:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v6
      - uses: actions/cache/restore@v5
        with:
          path: fuzz/corpus
          key: corpus-${{ github.run_id }}
          restore-keys: corpus-
      - run: cargo install --locked cargo-fuzz@^0.13
      - run: cargo xtask fuzz --seconds 30
      - if: ${{ failure() }}
        uses: actions/upload-artifact@v6
        with:
          name: failing-inputs
          path: fuzz/artifacts

  action:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v6
      - id: check
        uses: ./
        with:
          setup: echo old > file
          run: echo new > next && sync next && mv next file
          read: cat file
          options: --allow undone
      - env:
          VERDICT: ${{ steps.check.outputs.verdict }}
        run: test "$VERDICT" = pass
