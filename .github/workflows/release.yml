# A tag such as v0.1.0 builds the command for each system, runs its demo there, and drafts a release.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          # Built in Debian 12, so that they run wherever glibc is 2.36 or later.
          - { name: linux-x86_64, runner: ubuntu-latest, container: "rust:1.95-bookworm" }
          - { name: linux-aarch64, runner: ubuntu-24.04-arm, container: "rust:1.95-bookworm" }
          - { name: macos-aarch64, runner: macos-latest }
          # With the C runtime inside, so that no Visual C++ redistributable is needed.
          - { name: windows-x86_64, runner: windows-latest, flags: "-C target-feature=+crt-static" }
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.container }}
    env:
      ARCHIVE: moorline-${{ matrix.name }}
      RUSTFLAGS: ${{ matrix.flags }}
      RUSTUP_TOOLCHAIN: "1.95"
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --no-self-update
      - run: cargo build --release --locked --bin moorline
      - run: target/release/moorline demo --seconds 10
      - if: runner.os != 'Windows'
        run: tar -czf "$ARCHIVE.tar.gz" -C target/release moorline
      - if: runner.os == 'Windows'
        shell: pwsh
        run: Compress-Archive -Path target/release/moorline.exe -DestinationPath "$env:ARCHIVE.zip"
      - uses: actions/upload-artifact@v5
        with:
          name: ${{ matrix.name }}
          path: ${{ env.ARCHIVE }}.*
          if-no-files-found: error

  draft:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true
      - run: sha256sum moorline-* > SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --notes "See CHANGELOG.md." moorline-* SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
