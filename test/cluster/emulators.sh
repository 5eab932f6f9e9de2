#!/usr/bin/env bash
# Installs the GCS and Azure emulators, outside this project's go.mod. Their tests are skipped until it has run.
set -euo pipefail
TOOLS=${LAB_TOOLS:-/var/cache/meshwait-lab}
project=$(realpath "$(dirname "$0")/../..")

if [ ! -x "$TOOLS/bin/fake-gcs-server" ]; then
  module=$(mktemp -d)
  trap 'rm -rf "$module"' EXIT
  # Starting from our own versions lets it share the build cache.
  cp "$project"/go.{mod,sum} "$module"
  (cd "$module" && go get github.com/fsouza/fake-gcs-server@v1.52.3 &&
    CGO_ENABLED=0 go build -trimpath -o "$TOOLS/bin/" github.com/fsouza/fake-gcs-server)
fi
if [ ! -x "$TOOLS/bin/azurite-blob" ]; then
  npm install --silent --ignore-scripts --prefix "$TOOLS/azurite" azurite@3.35.0
  ln -s "$TOOLS/azurite/node_modules/.bin/azurite-blob" "$TOOLS/bin/"
fi
