# shellcheck shell=bash
# These functions find or install Rust, its wasm32 library and the servers, without needing root.
# They also run cargo and start the private servers.

WASM_TARGET=wasm32-unknown-unknown
TOOLS=${WHARFAGE_TOOLS:-$ROOT/.tools}
CONDA_ENV=$TOOLS/env

# Usage: conda_create PREFIX FILE
# Creates the environment that FILE describes, or fails if no conda tool is installed.
conda_create() {
  cmp -s "$2" "$1/environment.yml" && return
  local tool
  for tool in micromamba mamba conda; do
    have "$tool" || continue
    say "installing $(basename "$2") into $1 with $tool"
    rm -rf "$1"
    if [ "$tool" = micromamba ]; then
      run micromamba create --yes --quiet --prefix "$1" --file "$2"
    else
      CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true run "$tool" env create --quiet --prefix "$1" --file "$2"
    fi >&2 || fail "$tool could not create the environment"
    cp "$2" "$1/environment.yml"
    return
  done
  return 1
}

conda_environment() { conda_create "$CONDA_ENV" "$ROOT/scripts/environment.yml"; }

# Usage: conda_tool PACKAGE
# Installs a package that only the tests or the linters need, and adds it to PATH.
conda_tool() {
  local prefix=$TOOLS/${1/=/-}
  mkdir -p "$TOOLS"
  printf 'channels: [conda-forge, nodefaults]\ndependencies: [%s]\n' "$1" >"$prefix.yml"
  conda_create "$prefix" "$prefix.yml" && PATH=$PATH:$prefix/bin
}

rust_is_recent() {
  local minor
  have cargo && minor=$(rustc --version 2>/dev/null | cut -d. -f2) && ((minor >= 95))
}

rust_has_wasm() { rust_is_recent && [ -d "$(rustc --print target-libdir --target "$WASM_TARGET")" ]; }

# The host's Kafka client, librdkafka, is built with make, and needs OpenSSL. Using the system's
# OpenSSL saves minutes of compiling.
find_kafka_build_tools() {
  have make || conda_tool make || fail "make is needed. Install it, or micromamba."
  # librdkafka's configure script insists on a C++ compiler, although no C++ is compiled.
  have c++ || export CXX=${CXX:-${CC:-cc}}
  if pkg-config --atleast-version 3 openssl 2>/dev/null; then
    export OPENSSL_NO_VENDOR=1
  else
    build_own_openssl
  fi
}

# Makes cargo build OpenSSL into the host. That needs more of Perl than a minimal system has.
build_own_openssl() {
  unset OPENSSL_NO_VENDOR
  perl -MFindBin -MIPC::Cmd -MTime::Piece -e 1 2>/dev/null && return
  conda_tool perl || fail "Perl is needed, with its standard modules. Install it, or micromamba."
  export OPENSSL_SRC_PERL=$TOOLS/perl/bin/perl
}

# Sets HOST_PATH and PLUGIN_PATH, the search paths with which cargo builds the host and the plugins.
find_rust() {
  find_kafka_build_tools
  HOST_PATH=$PATH PLUGIN_PATH=$PATH
  if rust_has_wasm; then
    return
  elif conda_environment; then
    PLUGIN_PATH=$CONDA_ENV/bin:$PATH
    # conda's Rust has a linker of its own, which cannot see the system's OpenSSL.
    if ! rust_is_recent; then
      HOST_PATH=$PLUGIN_PATH
      build_own_openssl
    fi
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

# Sets WHARFAGE_RABBITMQ. If RABBITMQ_VERSION is set, that version is installed from conda-forge.
find_rabbitmq() {
  if [ -z "${WHARFAGE_RABBITMQ:-}" ] && [ -n "${RABBITMQ_VERSION:-}" ]; then
    conda_tool "rabbitmq-server=$RABBITMQ_VERSION" || fail "RABBITMQ_VERSION needs micromamba, mamba or conda"
    export WHARFAGE_RABBITMQ=$TOOLS/rabbitmq-server-$RABBITMQ_VERSION/bin/rabbitmq-server
  fi
  # Debian's wrapper on PATH insists on root, but the program that it wraps does not.
  [ -n "${WHARFAGE_RABBITMQ:-}" ] || find_server WHARFAGE_RABBITMQ rabbitmq-server rabbitmq-server rabbitmq /usr/lib/rabbitmq/bin
}

find_postgres() {
  [ -n "${WHARFAGE_POSTGRES:-}" ] || find_server WHARFAGE_POSTGRES postgres postgresql postgresql@17 /usr/lib/postgresql/*/bin
}

find_mailpit() {
  [ -n "${WHARFAGE_MAILPIT:-}" ] || find_server WHARFAGE_MAILPIT mailpit "" mailpit
}

find_seaweedfs() {
  WHARFAGE_SEAWEEDFS=$(command -v "${WHARFAGE_SEAWEEDFS:-weed}") || { conda_tool seaweedfs && WHARFAGE_SEAWEEDFS=$TOOLS/seaweedfs/bin/weed; } ||
    fail "SeaweedFS is needed. Install micromamba and run this again, or set WHARFAGE_SEAWEEDFS to the path of weed."
  export WHARFAGE_SEAWEEDFS
}

# Sets WHARFAGE_PGBOUNCER. conda-forge has no PgBouncer, so this uses Debian's package. The package
# is only unpacked, because installing it would start a service.
find_pgbouncer() {
  local prefix=$TOOLS/pgbouncer package
  WHARFAGE_PGBOUNCER=$(PATH=$PATH:/usr/sbin:$prefix command -v "${WHARFAGE_PGBOUNCER:-pgbouncer}") && export WHARFAGE_PGBOUNCER && return
  if have apt-get; then
    say "unpacking Debian's PgBouncer into $prefix"
    mkdir -p "$prefix"
    [ "$(id -u)" != 0 ] || run apt-get update -qq
    # shellcheck disable=SC2046 # Each word is a package.
    (cd "$prefix" && apt-get download -qq pgbouncer $(apt-cache depends pgbouncer | grep -oE 'lib(event|c-?ares)\S*') 2>/dev/null) ||
      fail "apt-get could not download pgbouncer"
    for package in "$prefix"/*.deb; do dpkg-deb --extract "$package" "$prefix"; done
    printf '#!/usr/bin/env bash\nLD_LIBRARY_PATH=%q exec %q "$@"\n' "$(echo "$prefix"/usr/lib/*-linux-*)" "$prefix/usr/sbin/pgbouncer" >"$prefix/pgbouncer"
    chmod +x "$prefix/pgbouncer"
  elif have brew; then
    say "installing pgbouncer with Homebrew"
    run brew install pgbouncer >&2 || true
  fi
  WHARFAGE_PGBOUNCER=$(PATH=$PATH:$prefix command -v pgbouncer) || fail "PgBouncer is needed. Install it, or set WHARFAGE_PGBOUNCER to its path."
  export WHARFAGE_PGBOUNCER
}

# Usage: choose_other_user FOLDER
# Sets the array as_user to a command prefix for a server that refuses to run as root. A user
# namespace is preferred, because it keeps root's access to the files. If namespaces are not
# available, the server runs as the user nobody, who becomes the owner of FOLDER.
choose_other_user() {
  as_user=(env)
  [ "$(id -u)" = 0 ] || return 0
  as_user=(unshare --map-user=65534 --map-group=65534)
  if ! "${as_user[@]}" true 2>/dev/null; then
    as_user=(setpriv --reuid 65534 --regid 65534 --clear-groups)
    chmod o+x "$(dirname "$1")"
    chown 65534 "$1"
  fi
}

# Usage: in_docker PORT ARGUMENT...
# Runs a container until this script ends, and then exits.
in_docker() {
  container=wharfage-$1
  trap 'docker kill "$container" >/dev/null 2>&1 || true; stop_children' EXIT
  run docker run --rm --name "$container" "${@:2}"
  exit
}

# Usage: node_packages FOLDER
# Installs the packages of FOLDER/package.json, and installs Node.js first if it is missing.
node_packages() {
  if ! have npm; then
    conda_tool nodejs || fail "Node.js 20 or later is needed. Install micromamba and run this again, or install Node.js."
  fi
  cmp -s "$ROOT/$1/package-lock.json" "$ROOT/$1/node_modules/.installed" && return
  say "installing the packages of $1/package.json"
  cd "$ROOT/$1" && run npm ci --silent && cp package-lock.json node_modules/.installed
}

find_python() {
  python3 -c 'import ensurepip, sys, venv; sys.exit(sys.version_info < (3, 10))' 2>/dev/null && return
  conda_tool python || fail "Python 3.10 or later is needed, with its venv module. Install it, or micromamba."
  PATH=$TOOLS/python/bin:$PATH
}

# Usage: python_packages REQUIREMENTS
# Installs a requirements file's packages into a virtual environment, and sets VENV to its path.
python_packages() {
  find_python
  VENV=$TOOLS/venv-$(basename "$(dirname "$1")")
  [ -x "$VENV/bin/pip" ] || run python3 -m venv "$VENV"
  run "$VENV/bin/pip" install --quiet --disable-pip-version-check -r "$1" || fail "pip could not install $1"
}

# Sets WHARFAGE_CHROMIUM to a browser's path. An empty value means the browser that Playwright
# downloads.
find_chromium() {
  local name
  for name in ${WHARFAGE_CHROMIUM:-} chromium chromium-browser google-chrome; do
    WHARFAGE_CHROMIUM=$(command -v "$name") && export WHARFAGE_CHROMIUM && return
  done
  export WHARFAGE_CHROMIUM=
  say "installing Chromium"
  if have apt-get && [ "$(id -u)" = 0 ]; then
    { run apt-get update -qq && run apt-get install --yes -qq chromium; } >/dev/null && WHARFAGE_CHROMIUM=$(command -v chromium)
  else
    cd "$ROOT/tests" && run npx playwright-core install chromium-headless-shell
  fi || fail "Chromium is needed. Install it, or set WHARFAGE_CHROMIUM to the path of Chrome."
}

host_cargo() {
  cd "$ROOT" && run env PATH="$HOST_PATH" cargo "$@"
}

# With an example among the targets, cargo picks features as it does for the tests, so this
# function and the tests share one build of the host.
build_debug_host() { host_cargo build --locked --bin wharfage --example native; }

plugin_cargo() {
  cd "$ROOT/plugins" && run env PATH="$PLUGIN_PATH" CARGO_TARGET_DIR="$ROOT/plugins/target" cargo "$@"
}

build_plugins() {
  say "building the plugins"
  plugin_cargo build --locked --release --target "$WASM_TARGET"
}

# Starts a private broker, and sets AMQP_URL and RABBITMQCTL. Call wait_for_broker before using it.
start_broker() {
  local port
  pick_port port
  say "starting a private RabbitMQ on 127.0.0.1:$port"
  # shellcheck disable=SC2154 # common.sh sets scratch.
  start "$scratch/rabbitmq.log" "$ROOT/scripts/rabbitmq" "$scratch/rabbitmq" "$port"
  export AMQP_URL=amqp://guest:guest@127.0.0.1:$port/%2f RABBITMQCTL=$scratch/rabbitmq/ctl
}

wait_for_broker() {
  wait_for "RabbitMQ to start" 300 "$scratch/rabbitmq.log" grep -qs "Server startup complete" "$scratch/rabbitmq.log"
}

# Starts a private Mailpit, and sets SMTP_URL and MAILPIT_URL.
start_mailpit() {
  local smtp http
  pick_port smtp
  pick_port http
  start "$scratch/mailpit.log" "$ROOT/scripts/mailpit" "$smtp" "$http"
  wait_for "Mailpit to start" 300 "$scratch/mailpit.log" grep -qs "accessible via" "$scratch/mailpit.log"
  export SMTP_URL=smtp://127.0.0.1:$smtp MAILPIT_URL=http://127.0.0.1:$http
}

# Starts a private PostgreSQL, and sets POSTGRES_URL.
start_postgres() {
  local port
  pick_port port
  start "$scratch/postgres.log" "$ROOT/scripts/postgres" "$scratch/postgres" "$port"
  wait_for "PostgreSQL to start" 300 "$scratch/postgres.log" postgres_is_ready
  export POSTGRES_URL=postgres://postgres@127.0.0.1:$port/postgres
}

# In Docker, PostgreSQL starts twice, and the first time it has no TCP port.
postgres_is_ready() { sed -n '/listening on IPv4/,$p' "$scratch/postgres.log" | grep "ready to accept connections" >/dev/null; }

# Starts a private S3 server, and sets S3_URL. Call wait_for_s3 before using it.
start_s3() {
  local port
  pick_port port
  start "$scratch/s3.log" "$ROOT/scripts/s3" "$scratch/s3" "$port"
  export S3_URL=http://127.0.0.1:$port
}

wait_for_s3() { wait_for "the S3 server to start" 300 "$scratch/s3.log" grep -qs "the bucket is ready" "$scratch/s3.log"; }
