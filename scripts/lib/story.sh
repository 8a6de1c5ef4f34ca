# shellcheck shell=bash disable=SC2154 # scripts/demo sets log and logs.
# The demo's story: partner SKY has an outage, and then ships a wrong build. It sees to both with its own token.

as_sky() {
  printf '\nsky$ wharfage %s\n' "$*"
  WHARFAGE_TOKEN=$DEMO_SKY_TOKEN wharfage "$@"
}

# Usage: send_flights NAME COUNT   Each of SKY's is followed by one of ACME's.
send_flights() {
  local number
  for ((number = 1; number <= $2; number++)); do
    flight_task "sky-$1-$number" field.igc SKY
    flight_task "acme-$1-$number" north-field.igc
  done | wharfage publish partner_tasks >/dev/null
}

# Usage: await WHAT EVENT TASK_PREFIX COUNT
await() {
  wait_for "$1" 90 "$log" seen "$2" "$3-[0-9]+" "$4" 2> >(grep -v '^==>' >&2)
  printf '  %s\n' "$1"
}

breaker_shows() { wharfage holds partner_tasks | grep "^breaker open" >/dev/null; }

tell_the_story() {
  mkdir "$logs/sky"
  fly sky/field.igc igc 2
  printf "\nPartner SKY's API goes down\n"
  touch "$logs/sky/down"
  send_flights outage 20
  await "ACME's 20 flights are handled as usual" "done" acme-outage 20
  wait_for "SKY's breaker to open" 60 "$log" breaker_shows 2>/dev/null
  as_sky holds partner_tasks
  rm "$logs/sky/down"
  printf '\nIt comes back\n'
  await "SKY's 20 are handled; only the 3 that opened the breaker spent an attempt" "done" sky-outage 20
  ! seen retrying "sky-outage-[0-9]+" 4 || fail "a held message has spent an attempt"

  printf '\nSKY releases the wrong build\n'
  cd "$ROOT/plugins/target/$WASM_TARGET/release" || exit
  as_sky plugin push sky-logs partner_upload.wasm
  as_sky plugin promote sky-logs
  send_flights broken 30
  echo
  await "ACME's 30 flights are handled as usual" "done" acme-broken 30
  await "SKY's 30 are dead letters" dead-lettered sky-broken 30
  as_sky dlq groups partner_tasks

  printf '\nSKY uploads the right one, proves it on those letters, and sends them back\n'
  as_sky plugin push sky-logs partner_log.wasm
  as_sky plugin trial sky-logs | tee "$scratch/trial"
  grep -q "^30 of 30 would succeed" "$scratch/trial" || fail "the trial should have passed"
  as_sky plugin promote sky-logs
  as_sky redrive start partner_tasks --rate 20/s --wait
  seen "done" "sky-broken-[0-9]+" 30 || fail "the redrive should have handled them all"
}
