-- One message for a whole call: a JSON array of a word and then the keys. Through pcall, because the writes have
-- applied by now and must be confirmed even to a user who may not publish.
local function announce(channel, word, keys)
  if channel and #keys > 0 then
    redis.pcall('PUBLISH', channel, cjson.encode({ word, unpack(keys) }))
  end
end
