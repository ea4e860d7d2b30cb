import { ignore } from '../errors'
import { anyOf, type Connection, type Emitter, type Keys, listenTo, type Value } from './connection'
import { type DirectGet, readShard } from './shard-read'
import { slotOf } from './slot'

interface Client extends Emitter {
  options?: { keyPrefix?: Value; socket?: { host?: string; port?: number; path?: string } }
  isReady: boolean
  sendCommand(command: Value[], options?: object): Promise<unknown>
  duplicate(overrides: object): Client
  connect(): Promise<unknown>
  subscribe(channel: string, listener: (message: string) => void): Promise<unknown>
  disconnect(): Promise<unknown>
}

interface Master {
  address: string
  client?: Client
}

interface Cluster extends Emitter {
  _options?: { keyPrefix?: Value }
  /** From version 5. */
  _slots?: { rediscover(startWith: Client): Promise<unknown> }
  isOpen: boolean
  masters: Master[]
  slots: ({ master: Master } | undefined)[]
  nodeClient(node: Master): Client | Promise<Client>
  sendCommand(firstKey: string, isReadonly: boolean, command: Value[], options?: object): Promise<unknown>
}

export type NodeRedis = Client | Cluster

// Version 4 reads `returnBuffers`; later ones read `typeMapping`, in which 36 is a bulk string. Both are always given,
// so that a mapping which the caller set on the client does not change our replies. Version 6's own timeout is
// turned off because it takes a stalled event loop for an outage.
const AS_TEXT = { returnBuffers: false, typeMapping: {}, timeout: 0 }
const AS_BUFFERS = { returnBuffers: true, typeMapping: { 36: Buffer }, timeout: 0 }

export function overNodeRedis(redis: NodeRedis): Connection {
  const isCluster = 'nodeClient' in redis
  const keyPrefix = String((isCluster ? redis._options : redis.options)?.keyPrefix ?? '')

  function send(head: string[], keys: Keys, args: Value[], binary: boolean) {
    const prefixed = keyPrefix ? keys.map((key) => keyPrefix + key) : keys
    const command = [...head, ...prefixed, ...args]
    const options = binary ? AS_BUFFERS : AS_TEXT
    return isCluster ? redis.sendCommand(prefixed[0], false, command, options) : redis.sendCommand(command, options)
  }

  const mget: Connection['mget'] = (keys, binary) => send(['mget'], keys, [], binary) as Promise<(Value | null)[]>
  const masterOf = (key: string) => (isCluster ? redis.slots[slotOf(keyPrefix + key)]?.master : undefined)

  function directGet(client: Client | undefined, binary: boolean): DirectGet | undefined {
    if (!client?.isReady) return undefined
    return (key) => client.sendCommand(['get', keyPrefix + key], binary ? AS_BUFFERS : AS_TEXT) as Promise<Value | null>
  }

  /** The cluster routes a call over several microtasks, and a read must not overtake a write that came before it. */
  async function readAfterRouting(keys: Keys, binary: boolean) {
    await Promise.resolve()
    await new Promise((resolve) => process.nextTick(resolve))
    return readShard({ mget, keyPrefix }, directGet(masterOf(keys[0])?.client, binary), keys, binary)
  }

  return {
    keyPrefix,
    isCluster,
    evaluate: (command, script, keys, args, binary) => send([command, script, String(keys.length)], keys, args, binary),
    mget,
    read: isCluster ? readAfterRouting : mget,
    // node-redis gathers a tick's commands into one write by itself.
    together: (issue) => issue(),
    // By itself it finds new shards only when it is redirected, which a dead node never does. The node that it asks
    // must be one that answers, or the search would hang, and every later one with it.
    refreshShards() {
      if (!isCluster || !redis.isOpen) return
      const clients = redis.masters.flatMap(({ client }) => (client?.isReady ? client : []))
      Promise.any(clients.map((client) => client.sendCommand(['ping']).then(() => client)))
        .then((witness) => redis._slots?.rediscover(witness))
        .catch(ignore)
    },
    shardOf: (key) => masterOf(key)?.address ?? '',
    async primaries() {
      const clients = isCluster ? await Promise.all(redis.masters.map((node) => redis.nodeClient(node))) : [redis]
      if (clients.length === 0) throw new Error('The cluster client is not connected')
      return clients.map((client) => {
        const { path, host = 'localhost', port = 6379 } = client.options?.socket ?? {}
        return { address: path ?? `${host}:${port}`, send: (...command) => client.sendCommand(command, AS_TEXT) }
      })
    },
    isReady: () => (isCluster ? redis.isOpen && redis.masters.length > 0 : redis.isReady),
    // Queued calls leave with the handshake, and their replies can be delivered before 'ready' is.
    onReconnect: (listener) =>
      listenTo(redis, isCluster ? ['node-connect', 'node-disconnect'] : ['connect', 'ready'], listener),
    subscribe(channel, onMessage, onClose) {
      let subscriber: Client | undefined
      let closed = false
      function close() {
        closed = true
        // It throws, or rejects, if the connection has closed by itself.
        Promise.resolve(subscriber)
          .then((client) => client?.disconnect())
          .catch(ignore)
      }
      async function open() {
        const model = isCluster ? await redis.nodeClient(anyOf(redis.masters)) : redis
        subscriber = model.duplicate({ socket: { ...model.options?.socket, reconnectStrategy: false } })
        subscriber.on('error', onClose)
        await subscriber.connect()
        return closed ? close() : subscriber.subscribe(channel, onMessage)
      }
      return { subscribed: open(), ping: async () => subscriber?.sendCommand(['ping']), close }
    },
  }
}
