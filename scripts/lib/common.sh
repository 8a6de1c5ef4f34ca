# shellcheck shell=bash
# This file gives every script the path of the checkout, a scratch folder, free ports, and child
# processes that end when the script does.

set -euo pipefail

# shellcheck disable=SC2034 # The scripts that source this file use ROOT.
ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
children=()
scratch=

say() { printf '==> %s\n' "$*" >&2; }

fail() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}

have() { command -v "$1" >/dev/null 2>&1; }

make_scratch() { scratch=$(mktemp -d "${TMPDIR:-/tmp}/wharfage.XXXXXX"); }

# Starts a command in a process group of its own, so that its children can be stopped with it.
launch() {
  set -m
  "$@" </dev/null &
  set +m
  children+=("$!")
}

# Usage: start LOG COMMAND...
# Runs COMMAND in the background until this script ends.
start() { launch "${@:2}" >>"$1" 2>&1; }

# Waits for the command that was started last, and returns its status.
finish() {
  local status=0 last=$((${#children[@]} - 1))
  wait "${children[last]}" || status=$?
  unset "children[last]"
  return "$status"
}

# Runs a long command and waits for it. Bash would put off a signal until a foreground command
# ended, so the command runs in the background.
run() {
  launch "$@"
  finish
}

# Stops each child's process group, newest first, and removes the scratch folder.
stop_children() {
  local index tries
  trap '' INT TERM HUP
  for ((index = ${#children[@]} - 1; index >= 0; index--)); do
    kill -- "-${children[index]}" || true
    wait "${children[index]}" || true
    for ((tries = 0; tries < 30; tries++)); do
      kill -0 -- "-${children[index]}" || break
      sleep 0.1
    done
    kill -KILL -- "-${children[index]}" || true
  done 2>/dev/null
  [ -z "$scratch" ] || rm -rf "$scratch"
}
trap stop_children EXIT
trap 'exit 130' INT
trap 'exit 143' TERM HUP

# Prints the local port of every TCP socket, one to a line.
ports_in_use() {
  if [ -r /proc/net/tcp ]; then
    cat /proc/net/tcp /proc/net/tcp6 2>/dev/null | while read -r _ address _; do
      [[ $address != *:* ]] || echo "$((16#${address##*:}))"
    done
  else
    netstat -an | awk '/^tcp/ { n = split($4, part, /[.:]/); print part[n] }'
  fi
}

# Usage: claim_port PORT
# Fails if a script or a test of this checkout has claimed PORT in the last half hour. A server
# binds its port seconds after the port was picked. Until then, only the claim protects the port.
claim_port() {
  local claims=$ROOT/.tools/ports
  mkdir -p "$claims" || fail "cannot make the folder $claims"
  # Another script may be deleting the same claims.
  find "$claims" -mindepth 1 -mmin +30 -delete 2>/dev/null || true
  mkdir "$claims/$1" 2>/dev/null
}

# Usage: pick_port VARIABLE
# Sets VARIABLE to a free port, below the range that the system uses for outgoing connections.
pick_port() {
  local candidate used tries
  used=" $(ports_in_use | tr '\n' ' ') "
  for ((tries = 0; tries < 100; tries++)); do
    candidate=$((20000 + RANDOM % 10000))
    if [[ $used != *" $candidate "* ]] && claim_port "$candidate"; then
      printf -v "$1" %s "$candidate"
      return
    fi
  done
  fail "found no free port from 20000 to 29999"
}

# Usage: wait_for WHAT SECONDS LOG COMMAND...
# Repeats COMMAND until it succeeds. Fails with the end of LOG if time runs out or a child dies.
wait_for() {
  local what=$1 deadline=$((SECONDS + $2)) log=$3 child problem=
  shift 3
  say "waiting for $what"
  until "$@"; do
    ((SECONDS < deadline)) || problem="gave up waiting for $what"
    for child in ${children[@]+"${children[@]}"}; do
      kill -0 "$child" 2>/dev/null || problem="a process ended while waiting for $what"
    done
    if [ -n "$problem" ]; then
      tail -n 30 "$log" >&2
      fail "$problem"
    fi
    sleep 0.2
  done
}
