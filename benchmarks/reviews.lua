-- Posts the reviews in a file in turn, one a line, with a fresh serial number wherever they say SERIAL.
local reviews, serial = {}, 0

function init(args)
  for line in io.lines(args[1]) do
    local parts = {}
    for part in (line .. "SERIAL"):gmatch("(.-)SERIAL") do parts[#parts + 1] = part end
    reviews[#reviews + 1] = parts
  end
  serial = tonumber(args[2])
end

function request()
  serial = serial + 1
  local body = table.concat(reviews[serial % #reviews + 1], string.format("%d", serial))
  return wrk.format("POST", nil, { ["Content-Type"] = "application/json" }, body)
end

function done(summary)
  local errors = summary.errors
  io.write("done ", summary.requests, " ", errors.connect + errors.read + errors.write + errors.status + errors.timeout, "\n")
end
