# Writes the log of a spraying flight: low passes over a field, with a climbing turn between them.
# Variables: format (igc or nmea), passes, lat and lon (degrees north and east), date (DDMMYY).

function xor(a, b,    bit, result) {
  for (bit = 1; bit < 256; bit *= 2) if (int(a / bit) % 2 != int(b / bit) % 2) result += bit
  return result + 0
}

function sentence(body,    i, sum) {
  for (i = 1; i <= length(body); i++) sum = xor(sum, code[substr(body, i, 1)])
  printf "$%s*%02X\r\n", body, sum
}

function fix(east, north, height,    y, x, time, place) {
  y = int((lat + north / 111200) * 60000 + 0.5)
  x = int((lon + east / (111300 * cos(lat * PI / 180))) * 60000 + 0.5)
  time = sprintf("%02d%02d%02d", second / 3600, second / 60 % 60, second % 60)
  second++
  if (format == "igc") {
    printf "B%s%02d%05dN%03d%05dEA%05d%05d\r\n", time, y / 60000, y % 60000, x / 60000, x % 60000, height - 9, height
  } else {
    place = sprintf("%02d%06.3f,N,%03d%06.3f,E", y / 60000, y % 60000 / 1000, x / 60000, x % 60000 / 1000)
    sentence(sprintf("GPGGA,%s.00,%s,2,11,0.8,%.1f,M,34.0,M,,", time, place, height))
    sentence(sprintf("GPRMC,%s.00,A,%s,107.0,,%s,,,D", time, place, date))
  }
}

BEGIN {
  PI = atan2(0, -1); FIELD = 1650; SWATH = 20; GROUND = 112; second = 5.5 * 3600
  for (i = 32; i < 127; i++) code[sprintf("%c", i)] = i
  if (format == "igc") printf "AXXXWHF\r\nHFDTEDATE:%s,01\r\nHFGTYGLIDERTYPE:sprayer\r\n", date
  for (pass = 0; pass < passes; pass++) {
    way = pass % 2 ? -1 : 1
    for (step = 0; step < 30; step++) fix(way * (step / 30 - 0.5) * FIELD, pass * SWATH, GROUND + 3)
    for (step = 0; step < 24; step++) {
      turn = step / 24 * PI
      fix(way * (FIELD / 2 + 380 * sin(turn)), (pass + step / 24) * SWATH + 120 * sin(2 * turn), GROUND + 3 + 45 * sin(turn))
    }
  }
}
