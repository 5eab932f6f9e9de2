#!/usr/bin/env bash
# Installs the peers that the benchmark is measured against.
set -euo pipefail
TOOLS=${LAB_TOOLS:-/var/cache/meshwait-lab}

"$(dirname "$0")/cluster.sh" install
[ -x "$TOOLS/bin/rclone" ] && [ -x "$TOOLS/bin/pigz" ] || micromamba install -y -q -p "$TOOLS" -c conda-forge rclone pigz
