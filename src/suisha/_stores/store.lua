-- Every operation of the Redis store. protocol.py gives their meaning, docs/formats.md the keys.
-- KEYS[1] is the prefix. Its hash tag puts every key in one slot of a cluster.
-- Large numbers go through `digits`, since Lua would print them with too few.

local prefix, call = KEYS[1], redis.call
local VERSION, FINAL, DONE, MAX_ATTEMPTS = 1, 2 ^ 50, '', 20
local COUNTER_LIFE, BOARD_MEMORY, LONGEST_LIFE = 8 * 86400, 86400, 400 * 86400

local version = tonumber(call('GET', prefix .. 'version'))
if version and version > VERSION then
  return redis.error_reply('FORMAT ' .. version)
end

local clock = call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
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
    local last = math.min(first + 999, #list)
    if key then
      call(command, key, unpack(list, first, last))
    else
      call(command, unpack(list, first, last))
    end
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

local function update(u, lives)
  local id, bucket, rank, time, life, head, detail, attempt, began, is_open = unpack(u)
  local key = prefix .. 'record:' .. id
  local old = call('HMGET', key, 'b', 'r', 't')
  local old_rank = old[2] and tonumber(old[2])
  local wins = not old_rank or rank > old_rank
    or (rank == old_rank and rank ~= FINAL and time >= tonumber(old[3]))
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
    if old[1] and old[1] ~= bucket then call('ZREM', prefix .. 'index:' .. old[1], id) end
    call('ZADD', prefix .. 'index:' .. bucket, time, id)
    call('EXPIRE', key, life)
    lives[bucket] = life
  end
end

function op.write(updates, counts)
  local lives = {}
  for _, u in ipairs(updates) do update(u, lives) end
  for bucket, life in pairs(lives) do
    call('HSET', prefix .. 'buckets', bucket, life)
    call('EXPIRE', prefix .. 'index:' .. bucket, life)
    outlive(prefix .. 'buckets', life * 1000)
  end
  for _, count in ipairs(counts) do
    call('HINCRBY', prefix .. 'counter:' .. count[1], count[2], digits(count[3]))
    call('EXPIRE', prefix .. 'counter:' .. count[1], COUNTER_LIFE)
  end
  call('SET', prefix .. 'version', VERSION, 'EX', LONGEST_LIFE)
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

function op.buckets(readers_now)
  local sizes, lives = {}, call('HGETALL', prefix .. 'buckets')
  for position = 1, #lives, 2 do
    local bucket = lives[position]
    local index = prefix .. 'index:' .. bucket
    call('ZREMRANGEBYSCORE', index, '-inf', digits(readers_now - lives[position + 1] * 1e6))
    local size = call('ZCARD', index)
    if size > 0 then
      sizes[#sizes + 1] = { bucket, size }
    else
      call('HDEL', prefix .. 'buckets', bucket)
    end
  end
  return sizes
end

function op.page(buckets, before, since, most)
  local found, time = {}, digits(before[1])
  for _, bucket in ipairs(buckets) do
    local index = prefix .. 'index:' .. bucket
    local older = call('ZREVRANGEBYSCORE', index, '(' .. time, digits(since), 'WITHSCORES', 'LIMIT', 0, most)
    for position = 1, #older, 2 do
      found[#found + 1] = { digits(older[position + 1]), older[position] }
    end
    for _, id in ipairs(before[1] >= since and call('ZRANGEBYSCORE', index, time, time) or {}) do
      found[#found + 1] = { time, id }  -- The caller drops those at or past its cursor.
    end
  end
  return found
end

function op.evict(bucket, count)
  local index = prefix .. 'index:' .. bucket
  local keys = call('ZRANGE', index, 0, count - 1)
  for position, id in ipairs(keys) do keys[position] = prefix .. 'record:' .. id end
  each_chunk(keys, 'DEL')
  call('ZREMRANGEBYRANK', index, 0, count - 1)
end

function op.remove(id)
  local bucket = call('HGET', prefix .. 'record:' .. id, 'b')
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

-- The board

function op.post(entries)
  local serials, ends = prefix .. 'board:serials', prefix .. 'board:ends'
  local last = call('ZRANGE', serials, -1, -1, 'WITHSCORES')
  -- By the clock, so that the numbers still rise after the keys have expired or been lost.
  local serial = math.max(tonumber(last[2]) or 0, now * 1000)
  local over = call('ZRANGEBYSCORE', ends, '-inf', digits(now - BOARD_MEMORY * 1000), 'LIMIT', 0, 1000)
  each_chunk(over, 'ZREM', serials)
  each_chunk(over, 'ZREM', ends)
  for _, entry in ipairs(entries) do
    serial = serial + 1
    call('ZADD', serials, digits(serial), entry[1])
    call('ZADD', ends, digits(now + entry[2] * 1000), entry[1])
    outlive(serials, (entry[2] + BOARD_MEMORY) * 1000)
    outlive(ends, (entry[2] + BOARD_MEMORY) * 1000)
  end
end

local function seconds_left(entry)
  return math.max((tonumber(call('ZSCORE', prefix .. 'board:ends', entry)) or 0) - now, 0) / 1000
end

function op.changes(after, most)
  local found = {}
  local new = call('ZRANGEBYSCORE', prefix .. 'board:serials', '(' .. digits(after), '+inf', 'WITHSCORES', 'LIMIT', 0, most)
  for position = 1, #new, 2 do
    found[#found + 1] = { digits(new[position + 1]), new[position], seconds_left(new[position]) }
  end
  return found
end

function op.posted(entries)
  local found = {}
  for position, entry in ipairs(entries) do found[position] = seconds_left(entry) > 0 end
  return found
end

-- Workers

function op.beat(worker, description, life)
  if description == '' then
    call('HDEL', prefix .. 'workers', worker)
  else
    call('HSET', prefix .. 'workers', worker, digits(now + life * 1000) .. ' ' .. description)
    call('EXPIRE', prefix .. 'workers', 15 * 86400)
  end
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
