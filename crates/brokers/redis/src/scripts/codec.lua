-- Reads what scripts need to know of a message, from its entry or its record, as `codec.rs` does.

-- The longest key that is stored as it is. Another producer's can be of any length.
local LONGEST_KEY = 256
local PRIORITIES = { high = HIGH, low = LOW }

local function decode_base64(text)
  local BASE64_DIGITS = 'ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/'
  local bytes, bits, count = {}, 0, 0
  for digit in string.gmatch(text, '[A-Za-z0-9+/]') do
    bits, count = bits * 64 + string.find(BASE64_DIGITS, digit, 1, true) - 1, count + 6
    if count >= 8 then
      count = count - 8
      bytes[#bytes + 1], bits = string.char(math.floor(bits / 2 ^ count)), bits % 2 ^ count
    end
  end
  return table.concat(bytes)
end

-- An entry has its key's own bytes. Everything else has `base64:` and their encoding, if they are not UTF-8.
local function stored_key(key)
  if string.find(key, '^base64:[A-Za-z0-9+/]') then
    key = decode_base64(string.sub(key, #'base64:' + 1))
  end
  return #key > LONGEST_KEY and redis.sha1hex(key) or key
end

-- Gives the key and the priority from a record's first line, which `codec.rs` writes.
local function read_record(record)
  local is_json, metadata = pcall(cjson.decode, string.sub(record, 1, string.find(record, '\n', 1, true)))
  if not is_json or type(metadata) ~= 'table' then
    return '', NORMAL
  end
  local key = type(metadata.key) == 'string' and metadata.key or ''
  for _, header in ipairs(metadata.headers or {}) do
    if header[1] == PRIORITY_FIELD then
      return key, PRIORITIES[header[2]] or NORMAL
    end
  end
  return key, NORMAL
end

local function field_of(fields, name)
  for i = 1, #fields, 2 do
    if fields[i] == name then
      return fields[i + 1]
    end
  end
end

local function key_of(fields)
  for i = 1, #fields, 2 do
    if fields[i] == 'key' and fields[i + 1] ~= '' then
      return fields[i + 1]
    end
  end
  return ''
end

-- The member that the entry had while it was delayed, if it was.
local function delayed_member_of(fields)
  return string.match(field_of(fields, ID_FIELD) or '', '%-(%d+)$')
end

