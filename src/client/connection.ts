export type Value = string | Buffer
export type Keys = readonly string[]

/** An ioredis client (standalone, Sentinel or Cluster) or a node-redis client or cluster. */
export interface RedisClient {
  sendCommand(...args: never[]): unknown
  duplicate(...args: never[]): unknown
}

export interface Primary {
  readonly address: string
  /** Sends a command that names no key: the client's key prefix is not applied. */
  send(command: string, ...args: string[]): Promise<unknown>
}

/** A connection of our own. It never reconnects, so that no gap in its messages can go unnoticed. */
export interface Subscriber {
  readonly subscribed: Promise<unknown>
  ping(): Promise<unknown>
  close(): void
}

/** The few things that we ask of a Redis client. Keys are given without the client's key prefix. */
export interface Connection {
  readonly keyPrefix: string
  readonly isCluster: boolean
  evaluate(command: 'eval' | 'evalsha', script: string, keys: Keys, args: Value[], binary: boolean): Promise<unknown>
  /** In Cluster the keys share a slot. It keeps its place among the script calls for those keys. */
  mget(keys: Keys, binary: boolean): Promise<(Value | null)[]>
  /** The same for keys that share only a node. It never overtakes an earlier call, but may fall behind a later one. */
  read(keys: Keys, binary: boolean): Promise<(Value | null)[]>
  /** Commands that `send` issues leave in one write for each node. */
  together<T>(send: () => T): T
  /** Names the node that serves a key. */
  shardOf(key: string): string
  /** Asks a Cluster client to look again at which node serves what. */
  refreshShards(): void
  /** Rejects rather than leave one out. */
  primaries(): Promise<Primary[]>
  isReady(): boolean
  /** Calls back whenever a key's server may have changed. Returns the way to stop. */
  onReconnect(listener: () => void): () => void
  subscribe(channel: string, onMessage: (message: string) => void, onClose: () => void): Subscriber
}

export interface Emitter {
  on(event: string, listener: (...args: string[]) => void): unknown
  off(event: string, listener: (...args: string[]) => void): unknown
}

export function listenTo(emitter: Emitter, events: string[], listener: () => void): () => void {
  for (const event of events) emitter.on(event, listener)
  return () => {
    for (const event of events) emitter.off(event, listener)
  }
}

export function anyOf<T>(nodes: T[]): T {
  return nodes[Math.floor(Math.random() * nodes.length)]
}
