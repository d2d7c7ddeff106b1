name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-node@v5
        with:
          node-version: 20
      # The tests install their servers, and the newest Node, with it.
      - uses: mamba-org/setup-micromamba@v2
      - uses: actions/cache@v4
        with:
          path: ~/.cache/pg-outbox-relay
          key: test-${{ hashFiles('Cargo.lock', '__test__/support/servers/*') }}
      - run: rustup update stable
      - run: .ci/run

  build:
    strategy:
      fail-fast: false
      matrix:
        # Each is built on its own kind of machine, so that the same job can run it. With `image`, that happens in a
        # container: Debian 11 for a glibc as old as 2.31, and Alpine for musl.
        include:
          - { platform: linux-x64-gnu, os: ubuntu-24.04, image: "node:20-bullseye" }
          - { platform: linux-arm64-gnu, os: ubuntu-24.04-arm, image: "node:20-bullseye" }
          - { platform: linux-x64-musl, os: ubuntu-24.04, image: "node:20-alpine" }
          - { platform: linux-arm64-musl, os: ubuntu-24.04-arm, image: "node:20-alpine" }
          - { platform: darwin-x64, os: macos-15-intel }
          - { platform: darwin-arm64, os: macos-15 }
          - { platform: win32-x64-msvc, os: windows-2025 }
    name: build ${{ matrix.platform }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5

      - name: Build, and run the demo, in a container
        if: matrix.image
        env:
          IMAGE: ${{ matrix.image }}
        run: docker run --rm --volume "$PWD:/build" --workdir /build "$IMAGE" sh .github/build-in-container.sh

      - uses: actions/setup-node@v5
        if: ${{ !matrix.image }}
        with:
          node-version: 20
      - name: Build, and run the demo
        if: ${{ !matrix.image }}
        run: |
          # OpenSSL's build cannot use the Perl that comes with Git Bash.
          if [ "$RUNNER_OS" = Windows ]; then export OPENSSL_SRC_PERL=C:/Strawberry/perl/bin/perl.exe; fi
          rustup update stable
          npm run demo

      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: native/pg-outbox-relay.${{ matrix.platform }}.node
          if-no-files-found: error

  publish:
    if: startsWith(github.ref, 'refs/tags/v')
    needs: [test, build]
    runs-on: ubuntu-24.04
    environment: npm
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-node@v5
        with:
          node-version: 24
      - uses: actions/download-artifact@v5
        with:
          path: artifacts
          merge-multiple: true
      - run: npm ci --ignore-scripts && npx tsc
      - run: node scripts/stage-release.mjs "${GITHUB_REF_NAME#v}" artifacts
      # The main package comes last, so that it is never there without its binaries.
      - name: Publish
        env:
          NPM_TOKEN: ${{ secrets.NPM_TOKEN }}
        run: |
          registry=$(npm config get registry)
          npm config set "${registry#https:}:_authToken" "$NPM_TOKEN"
          for package in ./npm/* .; do npm publish "$package" --ignore-scripts --access public; done
