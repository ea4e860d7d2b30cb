import { BreakwaterError } from '../errors'
import type { Connection, RedisClient } from './connection'
import { type Ioredis, overIoredis } from './ioredis'
import { type NodeRedis, overNodeRedis } from './node-redis'

export function adapt(redis: RedisClient): Connection {
  const client: object = Object(redis)
  if ('evalshaBuffer' in client) return overIoredis(client as Ioredis)
  if ('nodeClient' in client || ('evalSha' in client && 'options' in client)) return overNodeRedis(client as NodeRedis)
  // The value is left out of the message: it is often a URL with a password in it.
  throw new BreakwaterError(
    'INVALID_ARGUMENT',
    'redis must be an ioredis client (standalone, Sentinel or Cluster), or a node-redis client or cluster',
  )
}
