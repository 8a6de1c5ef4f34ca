# shellcheck shell=bash disable=SC2154 # scripts/demo sets host_log and flight_logs.
# The second half of the demo. Partner SKY has an outage, and then releases the wrong build. SKY
# deals with both using its own token, and partner ACME is not affected. This file uses the
# functions of tour.sh.

# Usage: as_sky ARGUMENT...
# Shows a wharfage command, and runs it with SKY's token.
as_sky() {
  printf '\nsky$ wharfage %s\n' "$*"
  WHARFAGE_TOKEN=$DEMO_SKY_TOKEN wharfage "$@"
}

# Usage: publish_flights NAME COUNT
# Publishes COUNT tasks for SKY and COUNT for ACME, in turns. Their ids are like sky-NAME-1.
publish_flights() {
  local name=$1 count=$2 number
  for ((number = 1; number <= count; number++)); do
    flight_task "sky-$name-$number" field.igc SKY
    flight_task "acme-$name-$number" north-field.igc
  done | wharfage publish partner_tasks >/dev/null
}

# Usage: wait_for_tasks DESCRIPTION EVENT TASK_PREFIX COUNT
# Waits until the host has logged the event COUNT times for those tasks, and prints DESCRIPTION.
wait_for_tasks() {
  local description=$1 event=$2 task_prefix=$3 count=$4
  wait_quietly "$description" 90 has_logged "$event" "$task_prefix-[0-9]+" "$count"
  printf '  %s\n' "$description"
}

is_breaker_open() { wharfage holds partner_tasks | grep "^breaker open" >/dev/null; }

story_outage() {
  mkdir "$flight_logs/sky"
  write_flight_log sky/field.igc igc 2
  printf "\nPartner SKY's API goes down\n"
  touch "$flight_logs/sky/down"
  publish_flights outage 20
  wait_for_tasks "ACME's 20 flights are handled as usual" "done" acme-outage 20
  wait_for "SKY's breaker to open" 60 "$host_log" is_breaker_open 2>/dev/null
  as_sky holds partner_tasks
  rm "$flight_logs/sky/down"
  printf '\nIt comes back\n'
  wait_for_tasks "SKY's 20 are handled; only the 3 that opened the breaker spent an attempt" "done" sky-outage 20
  ! has_logged retrying "sky-outage-[0-9]+" 4 || fail "a held message has spent an attempt"
}

# This leaves the shell in the folder of the built plugins, where story_fix finds its file.
story_wrong_build() {
  printf '\nSKY releases the wrong build\n'
  cd "$ROOT/plugins/target/$WASM_TARGET/release" || exit
  as_sky plugin push sky-logs partner_upload.wasm
  as_sky plugin promote sky-logs
  publish_flights broken 30
  echo
  wait_for_tasks "ACME's 30 flights are handled as usual" "done" acme-broken 30
  wait_for_tasks "SKY's 30 are dead letters" dead-lettered sky-broken 30
  as_sky dlq groups partner_tasks
}

story_fix() {
  printf '\nSKY uploads the right one, proves it on those letters, and sends them back\n'
  as_sky plugin push sky-logs partner_log.wasm
  as_sky plugin trial sky-logs | tee "$scratch/trial"
  grep -q "^30 of 30 would succeed" "$scratch/trial" || fail "the trial should have passed"
  as_sky plugin promote sky-logs
  as_sky redrive start partner_tasks --rate 20/s --wait
  has_logged "done" "sky-broken-[0-9]+" 30 || fail "the redrive should have handled them all"
}

run_partner_story() {
  story_outage
  story_wrong_build
  story_fix
}
