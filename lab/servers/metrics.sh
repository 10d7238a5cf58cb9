#!/usr/bin/env bash
# Unpacks the servers that tests/servers/test_metric*.py start. Needs Debian 12's package lists.
set -euo pipefail

SERVERS=${LAB_HOME:-${XDG_CACHE_HOME:-$HOME/.cache}/triaged-lab}/metrics

for package in prometheus victoria-metrics prometheus-node-exporter; do
  [[ -x $SERVERS/$package/usr/bin/$package ]] && continue
  mkdir -p "$SERVERS"
  download=$(mktemp -d "$SERVERS/download.XXXXXX")
  trap 'rm -rf "$download"' EXIT
  cd "$download"
  fetch=(timeout 300 apt-get -o APT::Sandbox::User=root download -qq "$package")
  "${fetch[@]}" || { timeout 300 apt-get update -qq && "${fetch[@]}"; }
  # Unpacked rather than installed, so no service starts; moved last, so a broken run leaves nothing half done.
  dpkg -x ./*.deb unpacked
  rm -rf "${SERVERS:?}/$package"
  mv unpacked "$SERVERS/$package"
  cd "$SERVERS"
  rm -rf "$download"
done
