name: Nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:
  workflow_call:

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v6
      - run: sudo apt-get update && sudo apt-get install -y gcc-aarch64-linux-gnu python3-pytest
      - run: rustup target add aarch64-unknown-linux-gnu
      - run: cargo xtask dist --arch x86_64,aarch64
      - run: packaging/tests/installed target/dist
      # An archive keeps the file executable.
      - uses: actions/upload-artifact@v6
        with:
          name: binary
          path: target/dist/*.tar.gz
      - uses: actions/upload-artifact@v6
        with:
          name: packages
          path: |
            target/dist/*.tgz
            target/dist/*.whl

  arm64:
    needs: build
    runs-on: ubuntu-24.04-arm
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v6
      - uses: actions/download-artifact@v7
        with:
          name: packages
          path: dist
      - run: sudo apt-get update && sudo apt-get install -y python3-pytest
      - run: packaging/tests/installed dist

  # The run's id is the seed: it is fresh each night, and the same for every shard and retry.
  part:
    name: ${{ matrix.name }}
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        include:
          - { name: shard-1, run: ./crashgate verify --profile nightly --shard 1/4 }
          - { name: shard-2, run: ./crashgate verify --profile nightly --shard 2/4 }
          - { name: shard-3, run: ./crashgate verify --profile nightly --shard 3/4 }
          - { name: shard-4, run: ./crashgate verify --profile nightly --shard 4/4 }
          - { name: soak, run: ./crashgate soak --kills 10000 }
          - { name: kernel, run: sudo ./crashgate kernel, packages: xfsprogs btrfs-progs }
    steps:
      - uses: actions/download-artifact@v7
        with:
          name: binary
      - run: tar -xzf crashgate-x86_64-linux.tar.gz
      - if: ${{ matrix.packages }}
        run: sudo apt-get update && sudo apt-get install -y ${{ matrix.packages }}
      - run: ${{ matrix.run }} --seed "$GITHUB_RUN_ID"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v6
        with:
          name: part-${{ matrix.name }}
          path: crashgate-out
          overwrite: true

  fuzz:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v6
      - uses: actions/cache@v5
        with:
          path: fuzz/corpus
          key: corpus-${{ github.run_id }}
          restore-keys: corpus-
      - run: cargo install --locked cargo-fuzz@^0.13
      - name: Install the LLVM tools of this compiler
        run: |
          rustup component add llvm-tools
          echo "$(rustc --print target-libdir)/../bin" >> "$GITHUB_PATH"
      - run: cargo xtask coverage
      - run: cargo xtask fuzz --seconds 900 --lines
      - if: ${{ failure() }}
        run: cp -r fuzz/artifacts crashgate-out/
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v6
        with:
          name: part-fuzz
          path: crashgate-out
          overwrite: true

  differential:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
      - run: |
          first=$((GITHUB_RUN_ID * 10000))
          DIFFERENTIAL_SEEDS=$first..$((first + 5000)) cargo test --locked --test differential

  mutants:
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v6
      - run: cargo install --locked cargo-mutants@^27
      - run: cargo xtask mutants --sample 300
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v6
        with:
          name: part-mutants
          path: crashgate-out
          overwrite: true

  report:
    needs: [part, fuzz, mutants]
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/download-artifact@v7
      - run: tar -xzf binary/crashgate-x86_64-linux.tar.gz
      - name: Fetch the last release's report, if there is a release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          tag=$(gh release list --exclude-drafts --exclude-pre-releases --limit 1 --json tagName --jq '.[].tagName')
          if [ -n "$tag" ]; then gh release download "$tag" --pattern report.json --output baseline.json; fi
      - run: |
          shopt -s nullglob
          baseline=()
          if [ -f baseline.json ]; then baseline=(--baseline baseline.json); fi
          ./crashgate report merge part-*/{report,soak,fuzz,coverage,mutants,kernel}.json "${baseline[@]}" \
            --report "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v6
        with:
          name: report
          path: crashgate-out
          overwrite: true
