#!/usr/bin/env bash
# Installs other people's programs that the tests drive, outside this project's go.mod:
# the GCS and Azure emulators, and the Cloud SQL Auth Proxy. Their tests are skipped until it has run.
set -euo pipefail
TOOLS=${LAB_TOOLS:-/var/cache/meshwait-lab}
project=$(realpath "$(dirname "$0")/../..")

# build NAME MODULE VERSION builds in a throwaway module that starts from our versions, to share the build cache.
build() (
  [ ! -x "$TOOLS/bin/$1" ] || exit 0
  module=$(mktemp -d)
  trap 'rm -rf "$module"' EXIT
  cp "$project"/go.{mod,sum} "$module"
  cd "$module"
  go get "$2@$3"
  CGO_ENABLED=0 go build -trimpath -ldflags '-s -w' -o "$TOOLS/bin/$1" "$2"
)

"$project/test/cluster/cluster.sh" install
build fake-gcs-server github.com/fsouza/fake-gcs-server v1.52.3
build cloud-sql-proxy github.com/GoogleCloudPlatform/cloud-sql-proxy/v2 v2.28.0
if [ ! -x "$TOOLS/bin/azurite-blob" ]; then
  npm install --silent --ignore-scripts --prefix "$TOOLS/azurite" azurite@3.35.0
  ln -s "$TOOLS/azurite/node_modules/.bin/azurite-blob" "$TOOLS/bin/"
fi
