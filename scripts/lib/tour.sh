# shellcheck shell=bash disable=SC2154 # scripts/demo sets host_log and flight_logs.
# The first half of the demo, a tour of the reference plugins. Each tour_ function sends tasks to
# the running host, shows what became of them, and fails if that is not what it expected.

# Usage: write_flight_log FILE FORMAT PASSES
# The log is renamed into place, so that a plugin never reads half of it.
write_flight_log() {
  local file=$1 format=$2 passes=$3
  LC_ALL=C awk -v format="$format" -v passes="$passes" -v lat=52.41 -v lon=16.93 \
    -v date="$(date -u +%d%m%y)" -f "$ROOT/scripts/lib/flight.awk" >"$flight_logs/.partial"
  mv "$flight_logs/.partial" "$flight_logs/$file"
}

# Usage: flight_task ID FILE [PARTNER]
# Prints the message that asks for a flight log to be processed.
flight_task() {
  local id=$1 file=$2 partner=${3:-ACME}
  printf '{"type": "PROCESS_PARTNER_LOG", "id": "%s", "logId": "%s", ' "$id" "$id"
  printf '"logFileName": "%s", "partnerCode": "%s", ' "$file" "$partner"
  printf '"customerId": "farm-17", "aircraftId": "SP-WHF"}\n'
}

# Usage: publish QUEUE MESSAGE...
publish() {
  local queue=$1
  shift
  printf '%s\n' "$@" | wharfage publish "$queue" >/dev/null
}

# Usage: has_logged EVENT TASK [TIMES]
# Succeeds if the host has logged the event for the task at least TIMES times, or once by default.
# EVENT and TASK are extended regular expressions.
has_logged() {
  local event=$1 task=$2 times=${3:-1} count
  count=$(grep -c -E "\"message\":\"($event)\".*\"task\":\"$task\"" "$host_log" || true)
  ((count >= times))
}

# Usage: wait_quietly WHAT SECONDS COMMAND...
# This is wait_for without its line of progress. Errors are still shown.
wait_quietly() {
  local what=$1 seconds=$2
  shift 2
  wait_for "$what" "$seconds" "$host_log" "$@" 2> >(grep -v '^==>' >&2)
}

# Usage: print_history TASK
# Prints a line for each event of the task in the host's JSON log. The first sed expression turns
# escaped quotes into apostrophes, so that the others can take any quote as the end of a value.
print_history() {
  local task=$1
  grep -F "\"task\":\"$task\"" "$host_log" | sed -n -E \
    -e 's/\\"/'"'"'/g' \
    -e 's/.*"text":"([^"]*)".*/      \1/p' \
    -e 's/.*"message":"done".*"attempt":([0-9]+).*/      attempt \1: done/p' \
    -e 's/.*"message":"skipped".*"reason":"([^"]*)".*/      skipped: \1/p' \
    -e 's/.*"message":"held".*"wait":"([^"]*)".*/      deferred for \1, with no attempt spent/p' \
    -e 's/.*"message":"retrying".*"attempt":([0-9]+),"wait":"([^"]*)","category":"([^"]*)".*"reason":"([^"]*)".*/      attempt \1: retry in \2 (\3): \4/p' \
    -e 's/.*"message":"dead-lettered".*"attempt":([0-9]+),"category":"([^"]*)".*"reason":"([^"]*)".*/      attempt \1: dead letter (\2): \3/p'
}

# Usage: show_outcome TASK EXPECTED_EVENT [MIN_RETRIES]
# Waits for the task to end, prints its history, and fails unless it ended as expected.
show_outcome() {
  local task=$1 expected=$2 min_retries=${3:-0}
  wait_quietly "$task" 60 has_logged 'done|skipped|dead-lettered' "$task"
  printf '  %s\n' "$task"
  print_history "$task"
  if ! has_logged "$expected" "$task" || ! has_logged retrying "$task" "$min_retries"; then
    fail "$task should have ended as $expected after $min_retries retries"
  fi
}

tour_flight_logs() {
  printf '\npartner-log summarises flight logs into the queue flight_summaries\n'
  write_flight_log north-field.igc igc 24
  write_flight_log river-field.nmea nmea 12
  printf 'These are notes, not a flight log.\n' >"$flight_logs/notes.txt"
  publish partner_tasks \
    "$(flight_task good-igc north-field.igc)" \
    "$(flight_task downloaded-nmea river-field.nmea CLOUD)" \
    "$(flight_task flaky late-upload.igc)" \
    "$(flight_task poison never-uploaded.igc)" \
    "$(flight_task not-a-log notes.txt)" \
    '{"type": "LAUNCH_BALLOON", "id": "unknown-type"}'
  wait_for "the flaky task to fail; then its file arrives" 60 "$host_log" has_logged retrying flaky
  write_flight_log late-upload.igc igc 6
  show_outcome good-igc "done"
  show_outcome downloaded-nmea "done"
  show_outcome flaky "done" 1
  show_outcome not-a-log dead-lettered
  show_outcome unknown-type dead-lettered
  show_outcome poison dead-lettered 3
}

tour_uploads() {
  printf '\npartner-upload sends jobs to a partner that first answers 429\n'
  publish partner_tasks \
    '{"type": "UPLOAD_PARTNER_JOB", "id": "job", "jobId": "J1", "job": {"hectares": 40}}' \
    '{"type": "UPLOAD_JOB", "id": "empty-job", "jobId": "J2", "job": {}}'
  show_outcome job "done"
  show_outcome empty-job dead-lettered
}

tour_notifications() {
  printf '\nnotification sends mail and webhooks\n'
  publish partner_tasks \
    '{"type": "SEND_NOTIFICATION", "id": "webhook", "webhook": "ops", "text": "Sprayed."}' \
    '{"type": "SEND_NOTIFICATION", "id": "mail", "to": "farm-17@example.com", "subject": "North field", "text": "Sprayed."}'
  show_outcome mail "done"
  show_outcome webhook "done"
}

# Usage: publish_campaign_event ID ACTION TIMESTAMP FIELDS
# FIELDS is the JSON for the fields of the campaign that the event sets, without braces.
publish_campaign_event() {
  local id=$1 action=$2 timestamp=$3 fields=$4 record event
  printf -v record '{"campaignId": "C1", "vendorId": 7, %s}' "$fields"
  printf -v event '{"id": "%s", "collection": "campaigns", "action": "%s", "ts": %s, "record": %s}' \
    "$id" "$action" "$timestamp" "$record"
  publish documentevent "$event"
}

# Usage: first_row SQLITE_FILE QUERY
first_row() {
  python3 -c 'import sqlite3, sys; print(*sqlite3.connect(sys.argv[1]).execute(sys.argv[2]).fetchone())' "$@"
}

tour_documents() {
  printf '\ndocument-sync mirrors events into SQL, in whatever order they come\n'
  local row
  publish_campaign_event newest-update UPDATE 3000 '"status": "paused"'
  show_outcome newest-update "done"
  publish_campaign_event late-create CREATE 1000 '"status": "draft", "trafficType": "web-form"'
  show_outcome late-create "done"
  publish_campaign_event late-update UPDATE 2000 '"status": "active"'
  show_outcome late-update skipped
  row=$(first_row "$DEMO_DIR/reporting.db" \
    'SELECT CAMPAIGN_ID, VENDOR_ID, TYPE, CBRAND, STATUS FROM CAMPAIGN')
  printf '  CAMPAIGN has: %s\n' "$row"
  [ "$row" = "C1 7 WEB QW paused" ] || fail "the newest status should have stayed"
  publish report '{"reportId": "completed-report", "status": "COMPLETED", "metadata": {"reportType": "sales"}}'
  show_outcome completed-report "done"
}

tour_payments() {
  printf '\nA payment that keeps failing is retried three times, and parked in payments.parked\n'
  publish payments '{"paymentId": "payment", "cents": 1200}'
  show_outcome payment dead-lettered 3
}
