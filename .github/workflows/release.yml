name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  gate:
    uses: ./.github/workflows/nightly.yml

  release:
    needs: gate
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          pattern: "{binary,report}"
      - run: tar -xzf binary/crashgate-x86_64-linux.tar.gz
      - run: >-
          ./crashgate report require report/report.json --commit "$GITHUB_SHA"
          --profile nightly --evidence soak,fuzz,mutants,kernel
      - env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: >-
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes
          binary/*.tar.gz report/REPORT.md report/report.json report/report.html
