import { adapt } from '../client/adapt'
import type { Emitter, RedisClient, Value } from '../client/connection'
import { redisFailure } from '../client/failure'
import { BreakwaterError, ignore } from '../errors'
import { answered } from './answered'

interface Client extends RedisClient, Emitter {
  status?: string
  isOpen?: boolean
  options?: { socket?: object }
  duplicate(...overrides: unknown[]): Client
  connect(): Promise<unknown>
  disconnect(): unknown
  call(...command: string[]): Promise<unknown>
  sendCommand(...command: unknown[]): Promise<unknown>
}

const IOREDIS_OPTIONS = {
  lazyConnect: true,
  enableAutoPipelining: false,
  retryStrategy: null,
  sentinelRetryStrategy: null,
  clusterRetryStrategy: null,
  commandTimeout: undefined,
  socketTimeout: undefined,
  scaleReads: 'master',
  disconnectTimeout: 0,
}

export type Line = Awaited<ReturnType<typeof openLine>>

/**
 * A feed's own connection, made like the caller's. It never reconnects: a Redis that comes back may have lost writes,
 * so the feed has to fail and start again from what Redis now holds.
 */
export async function openLine(redis: RedisClient) {
  const { isCluster, keyPrefix } = adapt(redis)
  const model = redis as Client
  const isIoredis = 'status' in model

  function ensureWanted(): void {
    if (model.status === 'end' || model.isOpen === false) {
      throw new BreakwaterError('CLOSED', 'The Redis client of the change feed is closed')
    }
  }

  function duplicate(): Client {
    if (isIoredis) return isCluster ? model.duplicate([], IOREDIS_OPTIONS) : model.duplicate(IOREDIS_OPTIONS)
    return model.duplicate(isCluster ? {} : { socket: { ...model.options?.socket, reconnectStrategy: false } })
  }

  ensureWanted()
  const client = duplicate()
  const connection = adapt(client)
  let socketError: unknown
  client.on('error', (error) => {
    socketError = error
  })
  // node-redis throws, or rejects, if the connection has closed by itself.
  const close = () => (async () => client.disconnect())().catch(ignore)

  async function send(call: () => Promise<unknown>): Promise<unknown> {
    ensureWanted()
    try {
      return await answered('Redis', call())
    } catch (error) {
      // A dead connection's calls say only that it is closed.
      throw redisFailure(connection.isReady() ? error : (socketError ?? error))
    }
  }

  await send(() => client.connect()).catch(async (error) => {
    await close()
    throw error
  })

  return {
    close,
    /** Scripts give the same reply under every client and protocol. Text comes back as Buffers. */
    run: (script: string, key: string, ...args: Value[]) =>
      send(() => connection.evaluate('eval', script, [key], args, true)),
    /** Resolves when the stream has an entry after this one, or after `ms`. */
    awaitEntry(stream: string, afterId: string, ms: number) {
      const key = isIoredis ? stream : keyPrefix + stream
      const command = ['xread', 'COUNT', '1', 'BLOCK', `${ms}`, 'STREAMS', key, afterId]
      if (isIoredis) return send(() => client.call(...command))
      return send(() => (isCluster ? client.sendCommand(key, false, command) : client.sendCommand(command)))
    },
  }
}
