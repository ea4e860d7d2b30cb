import { BreakwaterError, ignore } from '../errors'
import { anyOf, type Connection, type Emitter, listenTo, type Primary, type Value } from './connection'
import { type DirectGet, readShard } from './shard-read'
import { slotOf } from './slot'

type Command = (...args: (Value | Value[])[]) => Promise<unknown>

interface Commands extends Emitter, Record<'call' | `${'get' | 'mget' | 'eval' | 'evalsha'}${'' | 'Buffer'}`, Command> {
  status: string
}

interface Node extends Commands {
  isCluster: false
  options: { keyPrefix?: string; host?: string; port?: number; path?: string }
  stream?: { cork(): void; uncork(): void }
  duplicate(overrides: object): Node
  subscribe(channel: string): Promise<unknown>
  disconnect(): void
}

interface Cluster extends Commands {
  isCluster: true
  options: { keyPrefix?: string; scaleReads?: unknown; enableAutoPipelining?: boolean }
  slots: (string[] | undefined)[]
  nodes(role: 'master'): Node[]
  refreshSlotsCache(done: (error?: Error | null) => void): void
}

export type Ioredis = Node | Cluster

const SUBSCRIBER_OPTIONS = {
  lazyConnect: false,
  enableOfflineQueue: true,
  enableReadyCheck: false,
  enableAutoPipelining: false,
  retryStrategy: null,
  sentinelRetryStrategy: null,
  disconnectTimeout: 0,
}

const addressOf = ({ options: { path, host, port } }: Node) => path ?? `${host}:${port}`

function asPrimary(node: Node): Primary {
  return { address: addressOf(node), send: (command, ...args) => node.call(command.toLowerCase(), args) }
}

function slotOwners(cluster: Cluster): string[] {
  return [...new Set(cluster.slots.flatMap((nodes) => nodes?.[0] ?? []))].sort()
}

async function clusterPrimaries(cluster: Cluster): Promise<Primary[]> {
  if (cluster.status !== 'ready') await cluster.call('ping')
  await new Promise<void>((resolve, reject) =>
    cluster.refreshSlotsCache((error) => (error ? reject(error) : resolve())),
  )
  const connected = cluster.nodes('master').map(asPrimary)
  const missing = slotOwners(cluster).find((address) => !connected.some((node) => node.address === address))
  if (missing) throw new BreakwaterError('REDIS_UNAVAILABLE', `the primary at ${missing} is not connected`)
  // Not just the owners: with `stringNumbers`, ioredis 5 leaves a whole range out of its table of slots.
  return connected
}

/** A node that restarts leaves the client's pool; one that is replaced while frozen only changes the slot map. */
function onNewOwners(cluster: Cluster, listener: () => void): () => void {
  let owners = slotOwners(cluster).join()
  const stopLeaves = listenTo(cluster, ['ready', '-node'], listener)
  const stopRefreshes = listenTo(cluster, ['refresh'], () => {
    const before = owners
    owners = slotOwners(cluster).join()
    if (owners !== before) listener()
  })
  return () => {
    stopLeaves()
    stopRefreshes()
  }
}

export function overIoredis(redis: Ioredis): Connection {
  const keyPrefix = String(redis.options.keyPrefix ?? '')
  const nodes = () => (redis.isCluster ? redis.nodes('master') : [redis])
  const evaluate: Connection['evaluate'] = (command, script, keys, args, binary) =>
    redis[binary ? (`${command}Buffer` as const) : command](script, String(keys.length), ...keys, ...args)
  // Such a client sends MGET to a replica, which may not have seen an invalidation yet. Scripts go to the primary.
  const readsReplicas = redis.isCluster && redis.options.scaleReads !== 'master'
  const mget: Connection['mget'] = (keys, binary) =>
    (readsReplicas
      ? evaluate('eval', "return redis.call('MGET', unpack(KEYS))", keys, [], binary)
      : redis[binary ? 'mgetBuffer' : 'mget'](...keys)) as Promise<(Value | null)[]>
  const shardOf = (key: string) => (redis.isCluster ? (redis.slots[slotOf(keyPrefix + key)]?.[0] ?? '') : '')

  function directGet(shard: string, binary: boolean): DirectGet | undefined {
    // An earlier write may still be in an automatic pipeline, where a direct read would overtake it.
    const isDirect = redis.isCluster && redis.status === 'ready' && !redis.options.enableAutoPipelining
    const node = isDirect ? nodes().find((each) => addressOf(each) === shard) : undefined
    // A node adds a prefix only if it was given among `redisOptions`.
    const nodePrefix = String(node?.options.keyPrefix ?? '')
    if (node?.status !== 'ready' || (nodePrefix && nodePrefix !== keyPrefix)) return undefined
    const prefix = nodePrefix ? '' : keyPrefix
    return (key) => node[binary ? 'getBuffer' : 'get'](prefix + key) as Promise<Value | null>
  }

  return {
    keyPrefix,
    isCluster: redis.isCluster,
    evaluate,
    mget,
    read: redis.isCluster
      ? (keys, binary) => readShard({ mget, keyPrefix }, directGet(shardOf(keys[0]), binary), keys, binary)
      : mget,
    together(send) {
      const streams = nodes().map((node) => node.stream)
      for (const stream of streams) stream?.cork()
      try {
        return send()
      } finally {
        for (const stream of streams) stream?.uncork()
      }
    },
    shardOf,
    refreshShards() {
      if (redis.isCluster && redis.status === 'ready') redis.refreshSlotsCache(ignore)
    },
    primaries: async () => (redis.isCluster ? clusterPrimaries(redis) : [asPrimary(redis)]),
    isReady: () => redis.status === 'ready' && nodes().length > 0,
    onReconnect: (listener) => (redis.isCluster ? onNewOwners(redis, listener) : listenTo(redis, ['ready'], listener)),
    subscribe(channel, onMessage, onClose) {
      const subscriber = anyOf(nodes()).duplicate(SUBSCRIBER_OPTIONS)
      subscriber.on('error', ignore)
      subscriber.on('end', onClose)
      subscriber.on('message', (_channel, message) => onMessage(message))
      return {
        subscribed: subscriber.subscribe(channel),
        ping: () => subscriber.call('ping'),
        close: () => subscriber.disconnect(),
      }
    },
  }
}
