-- The Redis store's workflows. workflows.py gives the meaning of each operation, and
-- docs/formats.md that of the keys. It is called as store.lua is, and has a version of its own.
-- A workflow is one hash, so that it expires as a whole.

local prefix, call = KEYS[1]:sub(1, -#'version' - 1), redis.call
local VERSION, ANY, PAGE_BYTES = 1, -1, 2 ^ 20
local FENCE, ARRIVALS, SWEEPS, SIZE, LEASE, DUE, IS_OPEN, STATE = 1, 2, 3, 4, 5, 6, 7, 8
local index = prefix .. 'due'

local version = tonumber(call('GET', KEYS[1]))
if version and version > VERSION then
  return redis.error_reply('FORMAT ' .. version)
end

local op = {}

local function key_of(id)
  return prefix .. 'state:' .. id
end

local function header_of(id)
  local packed = call('HGET', key_of(id), 'header')
  return packed and cmsgpack.unpack(packed)
end

local function put_header(id, header, old_due)
  call('HSET', key_of(id), 'header', cmsgpack.pack(header))
  if header[DUE] > 0 then
    call('ZADD', index, string.format('%.6f', header[DUE]), id)
  elseif old_due > 0 then
    call('ZREM', index, id)
  end
end

local function length_of(key, list)
  return tonumber(call('HGET', key, 'length\n' .. list)) or 0
end

local function position_of(key, list, item_key)
  return tonumber(call('HGET', key, 'key\n' .. list .. '\n' .. item_key)) or -1
end

local function append(key, list, item_key, value)
  local position = length_of(key, list)
  call('HSET', key, 'length\n' .. list, position + 1, 'key\n' .. list .. '\n' .. item_key, position,
    'value\n' .. list .. '\n' .. position, value)
  return position
end

local function read(id, list, start, most, item_key)
  local key, header = key_of(id), header_of(id)
  if not header then return {} end
  local length, values, size = length_of(key, list), {}, 0
  if item_key ~= '' then start, most = position_of(key, list, item_key), 1 end
  for position = math.max(start, 0), math.min(start + most, length) - 1 do
    values[#values + 1] = call('HGET', key, 'value\n' .. list .. '\n' .. position)
    size = size + #values[#values]
    if size > PAGE_BYTES then break end
  end
  return { header, length, start, values }
end

local function change(id, fence, arrivals, state, lease, due, life, items)
  local key, found = key_of(id), header_of(id)
  local header = found or { 0, 0, 0, 0, 0, 0, false, '' }
  if header[FENCE] ~= fence or (arrivals ~= ANY and header[ARRIVALS] ~= arrivals) then
    return { found, false }
  end
  for _, item in ipairs(items) do
    if position_of(key, item[1], item[2]) < 0 then
      append(key, item[1], item[2], item[3])
      header[SIZE] = header[SIZE] + #item[3]
    end
  end
  if state ~= '' then header[FENCE], header[SWEEPS], header[STATE] = fence + 1, 0, state end
  if lease ~= ANY then header[LEASE] = lease end
  local old_due, was_open = header[DUE], header[IS_OPEN]
  header[DUE], header[IS_OPEN] = due, life == 0
  put_header(id, header, old_due)
  if life > 0 then
    call('EXPIRE', key, life)
  elseif not was_open then
    call('PERSIST', key)
  end
  return { header, true }
end

local function add(id, list, item_key, value, wakes_at, due, room)
  local key, header = key_of(id), header_of(id)
  if not header then return { false, false } end
  local position = position_of(key, list, item_key)
  if position >= 0 or header[SIZE] + #value > room then return { header, false, position } end
  position = append(key, list, item_key, value)
  header[SIZE] = header[SIZE] + #value
  if wakes_at > 0 and position + 1 >= wakes_at then
    header[ARRIVALS], due = header[ARRIVALS] + 1, math.max(due, header[LEASE])
    if header[IS_OPEN] and (header[DUE] == 0 or due < header[DUE]) then header[DUE] = due end
  end
  put_header(id, header, 0)
  return { header, true, position }
end

local function for_each(work, is_write)
  return function(items)
    -- This comes first so that a full Redis refuses the whole call, and WAIT has a write to wait for.
    if is_write then call('SET', KEYS[1], VERSION) end
    local answers = {}
    for position, item in ipairs(items) do answers[position] = work(unpack(item)) end
    return answers
  end
end

op.read, op.change, op.add = for_each(read), for_each(change, true), for_each(add, true)

-- A script may touch only the keys that it was given, so a claim takes two calls.
function op.due(now, most)
  return call('ZRANGEBYSCORE', index, '-inf', string.format('%.6f', now), 'LIMIT', 0, most)
end

function op.claim(ids, now, next_due)
  local claimed = {}
  for _, id in ipairs(ids) do
    local header = header_of(id)
    if not header then
      call('ZREM', index, id)
    elseif header[DUE] > 0 and header[DUE] <= now then
      if next_due > 0 then
        header[DUE], header[SWEEPS] = next_due, header[SWEEPS] + 1
        put_header(id, header, 0)
      end
      claimed[#claimed + 1] = { id, header }
    end
  end
  return claimed
end

-- Returns the cursor of the next call, and some of the workflow's lists.
function op.lists(id, cursor)
  local found, names = call('HSCAN', key_of(id), cursor, 'MATCH', 'length\n*', 'COUNT', 5000), {}
  for position = 1, #found[2], 2 do names[#names + 1] = found[2][position]:sub(#'length\n' + 1) end
  return { found[1], names }
end

function op.rewrite(id, list, start, values)
  local key = key_of(id)
  for offset = 1, math.min(#values, length_of(key, list) - start) do
    call('HSET', key, 'value\n' .. list .. '\n' .. (start + offset - 1), values[offset])
  end
  return {}
end

return cmsgpack.pack(op[ARGV[1]](unpack(cmsgpack.unpack(ARGV[2]))))
