#!/bin/sh
# Builds the package and runs the demo, in one of Node's Debian or Alpine images.
set -eu

if command -v apk >/dev/null; then
  apk add --no-cache bash build-base curl linux-headers perl python3
  # Rust links musl statically unless told otherwise, and a shared library cannot have that.
  export RUSTFLAGS='-C target-feature=-crt-static'
fi
curl --proto '=https' --fail --silent --show-error https://sh.rustup.rs | sh -s -- -y --profile minimal
export PATH="$HOME/.cargo/bin:$PATH"

npm run demo
