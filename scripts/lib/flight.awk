# Writes the GPS log of a crop-spraying flight, which makes low passes over a field with a climbing
# turn after each pass.
#
# Set these variables with -v:
#   format     igc or nmea
#   passes     the number of passes over the field
#   lat, lon   the field's position, in degrees north and east
#   date       the day of the flight, as DDMMYY
#
# Distances are in metres. In a function's parameters, the names after the gap are local variables.

# Returns the exclusive or of two bytes. POSIX awk has no bitwise operators, and GNU awk does not let
# a script define a function called xor.
function exclusive_or(a, b,    bit, result) {
  result = 0
  for (bit = 1; bit < 256; bit *= 2) {
    if (int(a / bit) % 2 != int(b / bit) % 2) result += bit
  }
  return result
}

# Writes an NMEA sentence, with its checksum.
function write_sentence(body,    i, checksum) {
  for (i = 1; i <= length(body); i++) {
    checksum = exclusive_or(checksum, ASCII_CODE[substr(body, i, 1)])
  }
  printf "$%s*%02X\r\n", body, checksum
}

# Writes one GPS fix, and advances the clock by a second. `east` and `north` are the distances from
# the field's position.
function write_fix(east, north, altitude,    y, x, time, position) {
  # y and x are the latitude and the longitude in thousandths of a minute, so a degree is 60000.
  y = int((lat + north / METRES_PER_DEGREE_NORTH) * 60000 + 0.5)
  x = int((lon + east / METRES_PER_DEGREE_EAST) * 60000 + 0.5)
  time = sprintf("%02d%02d%02d", second_of_day / 3600, second_of_day / 60 % 60, second_of_day % 60)
  second_of_day++

  if (format == "igc") {
    position = sprintf("%02d%05dN%03d%05dE", y / 60000, y % 60000, x / 60000, x % 60000)
    # An IGC fix ends with the pressure altitude and the GPS altitude.
    printf "B%s%sA%05d%05d\r\n", time, position, altitude - 9, altitude
  } else {
    position = sprintf("%02d%06.3f,N,%03d%06.3f,E",
      y / 60000, y % 60000 / 1000, x / 60000, x % 60000 / 1000)
    write_sentence(sprintf("GPGGA,%s.00,%s,2,11,0.8,%.1f,M,34.0,M,,", time, position, altitude))
    write_sentence(sprintf("GPRMC,%s.00,A,%s,107.0,,%s,,,D", time, position, date))
  }
}

# Writes a straight, low pass along the field. `direction` is 1 for east and -1 for west.
function write_pass(pass, direction,    step, east) {
  for (step = 0; step < PASS_SECONDS; step++) {
    east = direction * (step / PASS_SECONDS - 0.5) * FIELD_LENGTH
    write_fix(east, pass * SWATH_WIDTH, SPRAY_ALTITUDE)
  }
}

# Writes the climbing turn that leads from the end of one pass to the start of the next.
function write_turn(pass, direction,    step, angle, east, north) {
  for (step = 0; step < TURN_SECONDS; step++) {
    angle = step / TURN_SECONDS * PI
    east = direction * (FIELD_LENGTH / 2 + 380 * sin(angle))
    north = (pass + step / TURN_SECONDS) * SWATH_WIDTH + 120 * sin(2 * angle)
    write_fix(east, north, SPRAY_ALTITUDE + 45 * sin(angle))
  }
}

BEGIN {
  PI = atan2(0, -1)
  METRES_PER_DEGREE_NORTH = 111200
  METRES_PER_DEGREE_EAST = 111300 * cos(lat * PI / 180)
  FIELD_LENGTH = 1650
  SWATH_WIDTH = 20
  GROUND_ALTITUDE = 112
  SPRAY_ALTITUDE = GROUND_ALTITUDE + 3
  PASS_SECONDS = 30
  TURN_SECONDS = 24
  for (i = 32; i < 127; i++) ASCII_CODE[sprintf("%c", i)] = i

  # The flight starts at 05:30.
  second_of_day = 5.5 * 3600
  if (format == "igc") printf "AXXXWHF\r\nHFDTEDATE:%s,01\r\nHFGTYGLIDERTYPE:sprayer\r\n", date
  for (pass = 0; pass < passes; pass++) {
    direction = pass % 2 ? -1 : 1
    write_pass(pass, direction)
    write_turn(pass, direction)
  }
}
