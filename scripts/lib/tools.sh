# shellcheck shell=bash
# Finding or installing Rust, its wasm32 library and the servers, without root.

WASM_TARGET=wasm32-unknown-unknown
TOOLS=${WHARFAGE_TOOLS:-$ROOT/.tools}
CONDA_ENV=$TOOLS/env

# Creates the environment of environment.yml, or fails if no conda tool is installed.
conda_environment() {
  cmp -s "$ROOT/environment.yml" "$CONDA_ENV/environment.yml" && return
  local tool
  for tool in micromamba mamba conda; do
    have "$tool" || continue
    say "installing environment.yml into $CONDA_ENV with $tool"
    rm -rf "$CONDA_ENV"
    if [ "$tool" = micromamba ]; then
      run micromamba create --yes --quiet --prefix "$CONDA_ENV" --file "$ROOT/environment.yml"
    else
      CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true run "$tool" env create --quiet --prefix "$CONDA_ENV" --file "$ROOT/environment.yml"
    fi >&2 || fail "$tool could not create the environment"
    cp "$ROOT/environment.yml" "$CONDA_ENV/environment.yml"
    return
  done
  return 1
}

rust_is_recent() {
  local minor
  have cargo && minor=$(rustc --version 2>/dev/null | cut -d. -f2) && ((minor >= 95))
}

rust_has_wasm() { rust_is_recent && [ -d "$(rustc --print target-libdir --target "$WASM_TARGET")" ]; }

# Sets HOST_PATH and PLUGIN_PATH, the search paths under which cargo builds each.
find_rust() {
  HOST_PATH=$PATH PLUGIN_PATH=$PATH
  if rust_has_wasm; then
    return
  elif conda_environment; then
    PLUGIN_PATH=$CONDA_ENV/bin:$PATH
    rust_is_recent || HOST_PATH=$PLUGIN_PATH
  elif rust_is_recent && have rustup; then
    say "adding $WASM_TARGET with rustup"
    run rustup target add "$WASM_TARGET" || fail "rustup could not add $WASM_TARGET"
  else
    fail "Rust 1.95 or later is needed, with its $WASM_TARGET library. Install micromamba and run this again,
or install rustup and run: rustup update stable && rustup target add $WASM_TARGET"
  fi
}

# Usage: find_server VARIABLE PROGRAM DEBIAN_PACKAGE HOMEBREW_PACKAGE [FOLDER...]
# Sets VARIABLE to the program's path, or to "docker". FOLDERs are searched before PATH.
find_server() {
  local variable=$1 program=$2 debian=$3 homebrew=$4 search found
  shift 4
  search=$(IFS=: && echo "$*:$PATH")
  search=${search#:}
  if found=$(PATH=$search command -v "$program"); then
    :
  elif conda_environment; then
    found=$CONDA_ENV/bin/$program
  elif have docker && docker info >/dev/null 2>&1; then
    found=docker
  else
    if have brew; then
      say "installing $homebrew with Homebrew"
      run brew install "$homebrew" >&2 || true
      search=$search:$(brew --prefix "$homebrew")/sbin:$(brew --prefix "$homebrew")/bin
    elif have apt-get && [ "$(id -u)" = 0 ] && [ -n "$debian" ]; then
      say "installing $debian with apt-get"
      { run apt-get update && run apt-get install --yes "$debian"; } >&2 || true
    fi
    found=$(PATH=$search command -v "$program") || fail "$program is needed. Install micromamba or Docker and run this again, or:
${debian:+  Debian, Ubuntu:  sudo apt-get install $debian
}  macOS:           brew install $homebrew"
  fi
  export "$variable=$found"
}

find_rabbitmq() {
  # Debian's wrapper on PATH insists on root. What it wraps does not.
  [ -n "${WHARFAGE_RABBITMQ:-}" ] || find_server WHARFAGE_RABBITMQ rabbitmq-server rabbitmq-server rabbitmq /usr/lib/rabbitmq/bin
}

host_cargo() {
  cd "$ROOT" && run env PATH="$HOST_PATH" cargo "$@"
}

plugin_cargo() {
  cd "$ROOT/plugins" && run env PATH="$PLUGIN_PATH" CARGO_TARGET_DIR="$ROOT/plugins/target" cargo "$@"
}

build_plugins() {
  say "building the plugins"
  plugin_cargo build --locked --release --target "$WASM_TARGET"
}

# Starts a private broker, and sets AMQP_URL. It is ready after wait_for_broker.
start_broker() {
  local port
  pick_port port
  say "starting a private RabbitMQ on 127.0.0.1:$port"
  # shellcheck disable=SC2154 # common.sh sets scratch.
  start "$scratch/rabbitmq.log" "$ROOT/scripts/rabbitmq" "$scratch/rabbitmq" "$port"
  export AMQP_URL=amqp://guest:guest@127.0.0.1:$port/%2f
}

wait_for_broker() {
  wait_for "RabbitMQ to start" 300 "$scratch/rabbitmq.log" grep -qs "Server startup complete" "$scratch/rabbitmq.log"
}
