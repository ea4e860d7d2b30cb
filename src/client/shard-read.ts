import type { Connection, Keys, Value } from './connection'
import { slotOf } from './slot'

/** GET on a node's own connection. */
export type DirectGet = (key: string) => Promise<Value | null>

/**
 * Reads keys that one Cluster node serves. MGET cannot span slots, so there is a command for each key, and a Cluster
 * client's routing would be much of the cost of each. They go straight to the node; if it refuses any, as during a
 * resharding, the client routes them after all.
 */
export function readShard(
  { mget, keyPrefix }: Pick<Connection, 'mget' | 'keyPrefix'>,
  direct: DirectGet | undefined,
  keys: Keys,
  binary: boolean,
): Promise<(Value | null)[]> {
  const slot = slotOf(keyPrefix + keys[0])
  if (keys.length > 1 && keys.every((key) => slotOf(keyPrefix + key) === slot)) return mget(keys, binary)
  const routed = () => Promise.all(keys.map((key) => mget([key], binary))).then((replies) => replies.flat())
  return direct ? Promise.all(keys.map((key) => direct(key))).catch(routed) : routed()
}
