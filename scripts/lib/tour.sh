# shellcheck shell=bash disable=SC2154 # scripts/demo sets log and logs.
# The demo's tasks: each part sends some to a running host, and shows and checks what became of them.

# Usage: fly FILE FORMAT PASSES
fly() {
  LC_ALL=C awk -v format="$2" -v passes="$3" -v lat=52.41 -v lon=16.93 -v date="$(date -u +%d%m%y)" \
    -f "$ROOT/scripts/lib/flight.awk" >"$logs/.partial"
  mv "$logs/.partial" "$logs/$1"
}

# Usage: flight_task ID FILE [PARTNER]
flight_task() {
  printf '{"type": "PROCESS_PARTNER_LOG", "id": "%s", "logId": "%s", "logFileName": "%s", "partnerCode": "%s", %s}\n' \
    "$1" "$1" "$2" "${3:-ACME}" '"customerId": "farm-17", "aircraftId": "SP-WHF"'
}

# Usage: send QUEUE MESSAGE...
send() { printf '%s\n' "${@:2}" | wharfage publish "$1" >/dev/null; }

# Usage: seen EVENT TASK [TIMES]
seen() { (($(grep -c -E "\"message\":\"($1)\".*\"task\":\"$2\"" "$log" || true) >= ${3:-1})); }

# Usage: show TASK EXPECTED_ENDING [EXPECTED_RETRIES]
show() {
  wait_for "$1" 60 "$log" seen 'done|skipped|dead-lettered' "$1" 2> >(grep -v '^==>' >&2)
  printf '  %s\n' "$1"
  grep -F "\"task\":\"$1\"" "$log" | sed -n -E \
    -e 's/\\"/'"'"'/g' \
    -e 's/.*"text":"([^"]*)".*/      \1/p' \
    -e 's/.*"message":"done".*"attempt":([0-9]+).*/      attempt \1: done/p' \
    -e 's/.*"message":"skipped".*"reason":"([^"]*)".*/      skipped: \1/p' \
    -e 's/.*"message":"held".*"wait":"([^"]*)".*/      deferred for \1, with no attempt spent/p' \
    -e 's/.*"message":"retrying".*"attempt":([0-9]+),"wait":"([^"]*)","category":"([^"]*)".*"reason":"([^"]*)".*/      attempt \1: retry in \2 (\3): \4/p' \
    -e 's/.*"message":"dead-lettered".*"attempt":([0-9]+),"category":"([^"]*)".*"reason":"([^"]*)".*/      attempt \1: dead letter (\2): \3/p'
  if ! seen "$2" "$1" || ! seen retrying "$1" "${3:-0}"; then
    fail "$1 should have ended as $2 after ${3:-0} retries"
  fi
}

tour_flight_logs() {
  printf '\npartner-log summarises flight logs into the queue flight_summaries\n'
  fly north-field.igc igc 24
  fly river-field.nmea nmea 12
  printf 'These are notes, not a flight log.\n' >"$logs/notes.txt"
  send partner_tasks "$(flight_task good-igc north-field.igc)" "$(flight_task downloaded-nmea river-field.nmea CLOUD)" \
    "$(flight_task flaky late-upload.igc)" "$(flight_task poison never-uploaded.igc)" \
    "$(flight_task not-a-log notes.txt)" '{"type": "LAUNCH_BALLOON", "id": "unknown-type"}'
  wait_for "the flaky task to fail; then its file arrives" 60 "$log" seen retrying flaky
  fly late-upload.igc igc 6
  show good-igc "done"
  show downloaded-nmea "done"
  show flaky "done" 1
  show not-a-log dead-lettered
  show unknown-type dead-lettered
  show poison dead-lettered 3
}

tour_uploads() {
  printf '\npartner-upload sends jobs to a partner that first answers 429\n'
  send partner_tasks '{"type": "UPLOAD_PARTNER_JOB", "id": "job", "jobId": "J1", "job": {"hectares": 40}}' \
    '{"type": "UPLOAD_JOB", "id": "empty-job", "jobId": "J2", "job": {}}'
  show job "done"
  show empty-job dead-lettered
}

tour_notifications() {
  printf '\nnotification sends mail and webhooks\n'
  send partner_tasks '{"type": "SEND_NOTIFICATION", "id": "webhook", "webhook": "ops", "text": "Sprayed."}' \
    '{"type": "SEND_NOTIFICATION", "id": "mail", "to": "farm-17@example.com", "subject": "North field", "text": "Sprayed."}'
  show mail "done"
  show webhook "done"
}

tour_documents() {
  printf '\ndocument-sync mirrors events into SQL, in whatever order they come\n'
  local event='{"id": "%s", "collection": "campaigns", "action": "%s", "ts": %s, "record": {"campaignId": "C1", "vendorId": 7, %s}}'
  local row
  # shellcheck disable=SC2059 # The format is the line above.
  campaign() { send documentevent "$(printf "$event" "$@")"; }
  campaign newest-update UPDATE 3000 '"status": "paused"'
  show newest-update "done"
  campaign late-create CREATE 1000 '"status": "draft", "trafficType": "web-form"'
  show late-create "done"
  campaign late-update UPDATE 2000 '"status": "active"'
  show late-update skipped
  row=$(python3 -c 'import sqlite3, sys; print(*sqlite3.connect(sys.argv[1]).execute(sys.argv[2]).fetchone())' \
    "$DEMO_DIR/reporting.db" 'SELECT CAMPAIGN_ID, VENDOR_ID, TYPE, CBRAND, STATUS FROM CAMPAIGN')
  printf '  CAMPAIGN has: %s\n' "$row"
  [ "$row" = "C1 7 WEB QW paused" ] || fail "the newest status should have stayed"
  send report '{"reportId": "completed-report", "status": "COMPLETED", "metadata": {"reportType": "sales"}}'
  show completed-report "done"
}

tour_payments() {
  printf '\nA payment that keeps failing is retried three times, and parked in payments.parked\n'
  send payments '{"paymentId": "payment", "cents": 1200}'
  show payment dead-lettered 3
}
