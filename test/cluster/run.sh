#!/usr/bin/env bash
# Boots the cluster, runs the end-to-end tests inside it with the given test flags, and takes it down.
#
#   E2E_EXECUTOR=stock   test the stock executor instead of meshwait
#   ARGO_VERSION=v4.0.5  use another controller
#   E2E_KEEP=1           leave the cluster up, and reuse one that is
set -euo pipefail
cd "$(dirname "$(realpath "$0")")"
[ "$(id -u)" = 0 ] || { echo "the end-to-end tests need root" >&2; exit 1; }
STATE=${LAB_STATE:-/var/tmp/meshwait-lab}
dist=$(realpath ../../dist)
export CGO_ENABLED=0

ARGO_SOURCE=${LAB_TOOLS:-/var/cache/meshwait-lab}/argo-${ARGO_VERSION:-v3.7.18}/src
export ARGO_SOURCE

# add copies a program of this machine, with its libraries, into an image's root.
add() { for file in "$2" $(ldd "$2" | grep -o '/[^ ]*'); do install -D "$file" "$1$file"; done; }

parity_image() {
  local root=$STATE/parity
  cp -a "$STATE/busybox" "$root"
  add "$root" /bin/bash
  install "$ARGO_SOURCE/test/e2e/images/argosay/v2/argosay" "$root/argosay"
  ./cluster.sh image lab.local/parity:1 "$root"
}

mesh_images() {
  local root=$STATE/standin
  rm -rf "$root"
  install -D "$dist/standin" "$root/bin/standin"
  for noop in usr/local/bin/pilot-agent usr/lib/linkerd/linkerd-await; do
    mkdir -p "$root/${noop%/*}" && ln -s /bin/standin "$root/$noop"
  done
  ./cluster.sh image lab.local/standin:distroless "$root"
  cp -a "$STATE/busybox/." "$root"
  add "$root" /usr/sbin/nft
  ./cluster.sh image lab.local/standin:shell "$root"
}

./cluster.sh install
./argo.sh build
go build -ldflags '-s -w' -o "$dist/" ../standin/cmd/standin
go test -c -ldflags '-s -w' -tags e2e -o "$dist/e2e.test" ../e2e

[ -n "${E2E_KEEP:-}" ] || trap './cluster.sh down' EXIT
if [ -z "${E2E_KEEP:-}" ] || ! ./cluster.sh run true 2>/dev/null; then
  ./cluster.sh up
  ./argo.sh up
  parity_image
  ./argo.sh controller stock lab.local/argoexec:stock 9191
  ./argo.sh controller meshwait localhost/meshwait:dev 9192
  ./argo.sh controller meshed localhost/meshwait:dev 9193
fi
mesh_images
./cluster.sh run ctr -n k8s.io images import "$dist/meshwait-amd64.tar" >/dev/null
./cluster.sh run env -C "$PWD/../e2e" "$dist/e2e.test" -test.v -test.parallel 6 -test.timeout 60m "$@"
