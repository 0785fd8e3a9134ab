-- Every operation of the Redis store. protocol.py gives their meaning, docs/formats.md the keys.
-- KEYS[1] is the version's key, and begins with the prefix, whose hash tag puts every key in one
-- slot of a cluster. ARGV holds the operation, its arguments, and the server's time in milliseconds.
-- ElastiCache Serverless lets no script call TIME, or touch a key that is not in KEYS.
-- Large numbers go through `digits`, since Lua would print them with too few.

local prefix, call, now = KEYS[1]:sub(1, -#'version' - 1), redis.call, tonumber(ARGV[3])
local VERSION, FINAL, DONE, MAX_ATTEMPTS = 1, 2 ^ 50, '', 20
local COUNTER_LIFE, BROADCAST_MEMORY, LONGEST_LIFE = 8 * 86400, 86400, 400 * 86400

local version = tonumber(call('GET', KEYS[1]))
if version and version > VERSION then
  return redis.error_reply('FORMAT ' .. version)
end

local op = {}

local function digits(number)
  return string.format('%.0f', number)
end

local function outlive(key, milliseconds)
  if call('PTTL', key) < milliseconds then
    call('PEXPIRE', key, digits(math.max(milliseconds, 1)))
  end
end

local function each_chunk(list, command, key)
  for first = 1, #list, 1000 do
    call(command, key, unpack(list, first, math.min(first + 999, #list)))
  end
end

local function attempt_fields(key)
  local found = {}
  for _, field in ipairs(call('HKEYS', key)) do
    if #field > 1 then found[#found + 1] = field end
  end
  table.sort(found, function(a, b) return tonumber(a) < tonumber(b) end)
  return found
end

-- Records

-- Only a record can tell which index lists it. So an operation that needs that index first checks
-- that it is in KEYS. If not, it changes nothing, and replies with the buckets to declare.
local function undeclared(records)
  local declared, missing, start = {}, {}, prefix .. 'index:'
  for position = #KEYS, 1, -1 do  -- The indexes come last.
    if KEYS[position]:sub(1, #start) ~= start then break end
    declared[KEYS[position]:sub(#start + 1)] = true
  end
  for id, record in pairs(records) do
    if record[1] and not declared[record[1]] then missing[id] = record[1] end
  end
  return next(missing) and missing
end

local function update(u, records, lives)
  local id, bucket, rank, time, life, head, detail, attempt, began, is_open = unpack(u)
  local key = prefix .. 'record:' .. id
  local old = records[id]
  local old_rank = old[2] and tonumber(old[2])
  local wins = not old_rank or rank > old_rank
    or (rank == old_rank and rank ~= FINAL and time >= tonumber(old[3]))
  if wins then  -- The indexes go first, so that a write which is cut short can be repeated.
    call('ZADD', prefix .. 'index:' .. bucket, time, id)
    if old[1] and old[1] ~= bucket then call('ZREM', prefix .. 'index:' .. old[1], id) end
  end
  if not old_rank and attempt ~= '' then  -- The commonest case, in one command.
    call('HSET', key, 'b', bucket, 'r', rank, 't', time, 'h', head, 'd', detail, began, attempt)
  else
    if wins then
      call('HSET', key, 'b', bucket, 'r', rank, 't', time, 'd', detail)
    end
    if head ~= '' and (rank == 0 or (call('HGET', key, 'h') or '') == '') then
      call('HSET', key, 'h', head)
    end
    if attempt ~= '' and call(is_open and 'HSETNX' or 'HSET', key, began, attempt) == 1
      and call('HLEN', key) > 4 + MAX_ATTEMPTS then
      local fields = attempt_fields(key)
      if #fields > MAX_ATTEMPTS then call('HDEL', key, fields[1]) end
    end
  end
  if wins then
    call('EXPIRE', key, life)
    old[1], old[2], old[3], lives[bucket] = bucket, rank, time, life
  end
end

function op.write(updates, counts)
  local records, lives = {}, {}
  for _, u in ipairs(updates) do
    records[u[1]] = records[u[1]] or call('HMGET', prefix .. 'record:' .. u[1], 'b', 'r', 't')
  end
  local missing = undeclared(records)
  if missing then return missing end
  for _, u in ipairs(updates) do update(u, records, lives) end
  for bucket, life in pairs(lives) do
    call('HSET', prefix .. 'buckets', bucket, life)
    call('EXPIRE', prefix .. 'index:' .. bucket, life)
    outlive(prefix .. 'buckets', life * 1000)
  end
  local counters = {}
  for _, count in ipairs(counts) do
    call('HINCRBY', prefix .. 'counter:' .. count[1], count[2], digits(count[3]))
    counters[count[1]] = count[4] or COUNTER_LIFE
  end
  for counter, life in pairs(counters) do call('EXPIRE', prefix .. 'counter:' .. counter, life) end
  call('SET', KEYS[1], VERSION, 'EX', LONGEST_LIFE)
end

function op.read(ids, readers_now)
  local found = {}
  for position, id in ipairs(ids) do
    local key = prefix .. 'record:' .. id
    local r = call('HMGET', key, 'b', 'r', 't', 'h', 'd')
    local life = r[1] and tonumber(call('HGET', prefix .. 'buckets', r[1]))
    found[position] = false
    if life and tonumber(r[3]) + life * 1e6 > readers_now then
      local fields = attempt_fields(key)
      local attempts = fields[1] and call('HMGET', key, unpack(fields)) or {}
      found[position] = { r[1], r[2], r[3], r[4] or '', r[5], attempts }
    end
  end
  return found
end

function op.buckets()
  return call('HKEYS', prefix .. 'buckets')
end

function op.sizes(buckets, readers_now)
  local sizes = {}
  for _, bucket in ipairs(buckets) do
    local index, life = prefix .. 'index:' .. bucket, call('HGET', prefix .. 'buckets', bucket)
    if life then
      call('ZREMRANGEBYSCORE', index, '-inf', digits(readers_now - life * 1e6))
      local size = call('ZCARD', index)
      if size > 0 then
        sizes[#sizes + 1] = { bucket, size }
      else
        call('HDEL', prefix .. 'buckets', bucket)
      end
    end
  end
  return sizes
end

-- Compares by bytes, as a sorted set orders equal scores. Lua's own `<` goes by the server's locale.
local function precedes(a, b)
  for position = 1, math.min(#a, #b) do
    if a:byte(position) ~= b:byte(position) then return a:byte(position) < b:byte(position) end
  end
  return #a < #b
end

-- A binary search among equal times, of which there may be any number.
local function count_before(index, time, id)
  local low, high = call('ZCOUNT', index, '-inf', '(' .. time), call('ZCOUNT', index, '-inf', time)
  while low < high do
    local middle = math.floor((low + high) / 2)
    if precedes(call('ZRANGE', index, middle, middle)[1], id) then low = middle + 1 else high = middle end
  end
  return low
end

local function add_places(found, index, start, stop)
  local page = start < stop and call('ZRANGE', index, start, stop - 1, 'WITHSCORES') or {}
  for position = 1, #page, 2 do
    found[#found + 1] = { digits(page[position + 1]), page[position] }
  end
end

function op.page(buckets, before, since, most)
  local found = {}
  for _, bucket in ipairs(buckets) do
    local index = prefix .. 'index:' .. bucket
    local stop = count_before(index, digits(before[1]), before[2])
    local start = math.max(stop - most, call('ZCOUNT', index, '-inf', '(' .. digits(since)))
    add_places(found, index, start, stop)
  end
  return found
end

function op.oldest(buckets, most)
  local found = {}
  for _, bucket in ipairs(buckets) do add_places(found, prefix .. 'index:' .. bucket, 0, most) end
  return found
end

function op.count(buckets, since, before)
  local counts = {}
  for position, bucket in ipairs(buckets) do
    counts[position] = call('ZCOUNT', prefix .. 'index:' .. bucket, digits(since), '(' .. digits(before))
  end
  return counts
end

function op.evict(ids, bucket)
  for _, id in ipairs(ids) do  -- A record that has since moved to another bucket is kept.
    if call('ZREM', prefix .. 'index:' .. bucket, id) == 1 then call('DEL', prefix .. 'record:' .. id) end
  end
end

function op.remove(id)
  local bucket = call('HGET', prefix .. 'record:' .. id, 'b')
  local missing = undeclared({ [id] = { bucket } })
  if missing then return missing end
  if bucket then call('ZREM', prefix .. 'index:' .. bucket, id) end
  call('DEL', prefix .. 'record:' .. id)
end

function op.counters(keys)
  local found = {}
  for position, key in ipairs(keys) do
    found[position] = call('HGETALL', prefix .. 'counter:' .. key)
  end
  return found
end

-- Permits

local function hold(key, owner, life)
  call('ZADD', key, digits(now + life * 1000), owner)
  outlive(key, life * 1000)
end

local function acquire(owner, needs)
  local done, wanted, onces, refusal = {}, {}, 0, nil
  for position, need in ipairs(needs) do
    local key, capacity, life, once = prefix .. 'permit:' .. need[1], need[2], need[3], need[4]
    call('ZREMRANGEBYSCORE', key, '-inf', digits(now))
    onces = onces + (once and 1 or 0)
    if once and call('ZSCORE', key, DONE) then
      done[#done + 1] = position - 1
    elseif not refusal and not call('ZSCORE', key, owner) and call('ZCARD', key) >= capacity then
      local first = call('ZRANGE', key, 0, 0, 'WITHSCORES')
      refusal = { done, position - 1, first[1], (first[2] - now) / 1000 }
    else
      wanted[#wanted + 1] = { key, life }
    end
  end
  if onces > 0 and #done == onces then return { done } end
  if refusal then return refusal end
  for _, permit in ipairs(wanted) do hold(permit[1], owner, permit[2]) end
  return { done }
end

function op.acquire(requests)
  local answers = {}
  for position, request in ipairs(requests) do
    answers[position] = acquire(request[1], request[2])
  end
  return answers
end

function op.renew(permits)
  for _, permit in ipairs(permits) do
    local key = prefix .. 'permit:' .. permit[1]
    if (tonumber(call('ZSCORE', key, permit[2])) or 0) > now then hold(key, permit[2], permit[3]) end
  end
end

function op.release(permits)
  for _, permit in ipairs(permits) do
    local key = prefix .. 'permit:' .. permit[1]
    call('ZREM', key, permit[2])
    if permit[3] > 0 then hold(key, DONE, permit[3]) end
  end
end

function op.advance(marks)
  local values = {}
  for position, mark in ipairs(marks) do
    local key = prefix .. 'mark:' .. mark[1]
    local value = math.max(tonumber(call('GET', key)) or 0, mark[2]) + mark[3]
    values[position] = string.format('%.6f', value)
    call('SET', key, values[position], 'PX', digits(math.max(mark[4] * 1000, 1)))
  end
  return values
end

-- Broadcasts. Their keys are named "board", which is part of the stored format.

local serials, ends = prefix .. 'board:serials', prefix .. 'board:ends'

local function serial_of(entry)
  return tonumber(call('ZSCORE', serials, entry)) or 0
end

function op.post(entries, unless_after)
  local last = call('ZRANGE', serials, -1, -1, 'WITHSCORES')
  -- Serial numbers follow the clock, so that they still rise after the keys have expired or been lost.
  local serial, longest = math.max(tonumber(last[2]) or 0, now * 1000), 0
  local over = call('ZRANGEBYSCORE', ends, '-inf', digits(now - BROADCAST_MEMORY * 1000), 'LIMIT', 0, 1000)
  each_chunk(over, 'ZREM', serials)
  each_chunk(over, 'ZREM', ends)
  for _, entry in ipairs(entries) do
    if serial_of(entry[1]) <= unless_after then
      serial, longest = serial + 1, math.max(longest, entry[2])
      call('ZADD', serials, digits(serial), entry[1])
      -- A withdrawn entry ends a minute ago, so that a reader whose `now` lags also sees it as ended.
      call('ZADD', ends, digits(now + (entry[2] > 0 and entry[2] or -60) * 1000), entry[1])
    end
  end
  outlive(serials, (longest + BROADCAST_MEMORY) * 1000)
  outlive(ends, (longest + BROADCAST_MEMORY) * 1000)
end

-- Counts from no earlier than the time at which the entry was posted, in case `now` lags.
local function seconds_left(entry, serial)
  local time = math.max(now, math.floor(serial / 1000))
  return math.max((tonumber(call('ZSCORE', ends, entry)) or 0) - time, 0) / 1000
end

function op.changes(after, most)
  local found = {}
  local new = call('ZRANGEBYSCORE', serials, '(' .. digits(after), '+inf', 'WITHSCORES', 'LIMIT', 0, most)
  for position = 1, #new, 2 do
    local entry, serial = new[position], new[position + 1]
    found[#found + 1] = { digits(serial), entry, seconds_left(entry, serial) }
  end
  return found
end

function op.posted(entries)
  local found = {}
  for position, entry in ipairs(entries) do
    found[position] = seconds_left(entry, serial_of(entry)) > 0
  end
  return found
end

function op.serials(entries)
  local found = {}
  for position, entry in ipairs(entries) do found[position] = digits(serial_of(entry)) end
  return found
end

-- Workers

function op.beat(worker, description, life)
  call('HSET', prefix .. 'workers', worker, digits(now + life * 1000) .. ' ' .. description)
  call('EXPIRE', prefix .. 'workers', 15 * 86400)
end

function op.forget(workers)
  each_chunk(workers, 'HDEL', prefix .. 'workers')
end

function op.workers()
  local found, all = {}, call('HGETALL', prefix .. 'workers')
  for position = 1, #all, 2 do
    local ends, description = string.match(all[position + 1], '^(%d+) (.*)$')
    found[#found + 1] = { all[position], description, tonumber(ends) > now }
  end
  return found
end

return cmsgpack.pack(op[ARGV[1]](unpack(cmsgpack.unpack(ARGV[2]))) or {})
