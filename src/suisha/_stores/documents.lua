-- The Redis store's documents. documents.py gives the meaning of each operation, and
-- docs/formats.md that of the keys. It is called as store.lua is, and has a version of its own.

local prefix, call = KEYS[1]:sub(1, -#'version' - 1), redis.call
local VERSION = 1

local version = tonumber(call('GET', KEYS[1]))
if version and version > VERSION then
  return redis.error_reply('FORMAT ' .. version)
end

local op = {}

local function score(time)
  return string.format('%.6f', time)
end

local function read(kind, key)
  local found = call('HMGET', prefix .. kind .. ':item:' .. key, 'version', 'value')
  return found[1] and { key, found[1], found[2] }
end

local function put(kind, key, after, new_version, value, due, life)
  local start = prefix .. kind
  local item = start .. ':item:' .. key
  local old = call('HGET', item, 'version') or ''
  if old ~= after then return old == new_version end
  call('DEL', item)
  if value ~= '' then call('HSET', item, 'version', new_version, 'value', value) end
  if life > 0 then call('EXPIRE', item, life) end
  if value ~= '' and life == 0 then call('ZADD', start .. ':keys', 0, key) else call('ZREM', start .. ':keys', key) end
  if value ~= '' and due > 0 then call('ZADD', start .. ':due', score(due), key) else call('ZREM', start .. ':due', key) end
  return true
end

function op.read(keys)
  local found = {}
  for position, key in ipairs(keys) do found[position] = read(key[1], key[2]) end
  return found
end

function op.put(puts)
  -- This comes first so that a full Redis refuses the whole call, and WAIT has a write to wait for.
  call('SET', KEYS[1], VERSION)
  local answers = {}
  for position, each in ipairs(puts) do answers[position] = put(unpack(each)) end
  return answers
end

-- A script may touch only the keys that it was given, so these two return keys for `read`.
function op.list(kind, after, most)
  return call('ZRANGEBYLEX', prefix .. kind .. ':keys', '(' .. after, '+', 'LIMIT', 0, most)
end

function op.claim(kind, now, next_due, most)
  local index = prefix .. kind .. ':due'
  local keys = call('ZRANGEBYSCORE', index, '-inf', score(now), 'LIMIT', 0, most)
  for _, key in ipairs(keys) do call('ZADD', index, score(next_due), key) end
  return keys
end

return cmsgpack.pack(op[ARGV[1]](unpack(cmsgpack.unpack(ARGV[2]))))
