import type { Done } from '../batcher'
import type { Value } from '../client/connection'
import { hasCode } from '../errors'
import type { Lock } from '../scripts/entries'
import type { Read, Write } from '../scripts/outcomes'
import { peek } from '../scripts/peek'
import { remove } from '../scripts/remove'
import type { Failed } from '../scripts/runner'
import type { Settings } from './options'
import type { Shared } from './shared'
import type { Stored } from './values'

type StoreSettings = Omit<Settings<never, unknown>, 'codec'> & { codec?: object }

/** Keeps one batcher for each value of an argument that a whole call has to share. */
function byArgument<T>(create: (argument: number) => T): (argument: number) => T {
  const created = new Map<number, T>()
  return (argument) => {
    const found = created.get(argument)
    if (found) return found
    const made = create(argument)
    created.set(argument, made)
    return made
  }
}

/** One cache's entries in Redis. Keys are given without the cache's prefix, and a tick's calls travel together. */
export class Store {
  readonly keyStart: string
  /** Its reads have to know how long a value stays fresh. */
  readonly isTimed: boolean
  private readonly binary: boolean
  private readonly locker
  private readonly unlocker
  private readonly fillValue
  private readonly fillNull

  constructor(
    private readonly shared: Shared,
    private readonly settings: StoreSettings,
  ) {
    const { scripts, channel, outbox } = shared
    const { ttlMs, jitter, nullTtlMs, nullJitter, lockTtlMs: lockTtl } = settings
    const staleFor = Math.max(settings.revalidateMs, settings.staleIfErrorMs)
    const binary = settings.codec !== undefined
    this.binary = binary
    this.keyStart = `${shared.prefix}${settings.name}:`
    this.isTimed = staleFor > 0 || settings.aheadMs > 0 || settings.local !== undefined
    this.locker = byArgument((refreshAhead) =>
      outbox.batched(
        (keys: string[]) => scripts.getOrLockMany(keys, { lockTtl, refreshAhead, binary }),
        !!settings.loadMany,
      ),
    )
    this.unlocker = byArgument((backoff) =>
      outbox.batched((locks: Lock[]) => scripts.compareAndUnlockMany(locks, { backoff, channel })),
    )
    this.fillValue = outbox.batched((fills: (Lock & { value: Value })[]) =>
      scripts.setWithJitterMany(fills, { ttl: ttlMs, jitter, staleFor, channel }),
    )
    this.fillNull = outbox.batched((locks: Lock[]) =>
      scripts.setNullMarkerMany(locks, { ttl: nullTtlMs, jitter: nullJitter, channel }),
    )
  }

  isDown(key: string): boolean {
    return this.shared.health.isDown(this.keyStart + key)
  }

  peek(wanted: { key: string }[], timed = this.isTimed) {
    const keys = wanted.map(({ key }) => this.keyStart + key)
    return peek(this.shared.runner, keys, timed, this.binary)
  }

  getOrLock(key: string, aheadMs: number, done: Done<Read<Value> | Failed>): void {
    this.locker(aheadMs)(this.keyStart + key, done)
  }

  takeLocks(keys: string[]) {
    const { scripts, channel } = this.shared
    return scripts.takeLockMany(this.inRedis(keys), { lockTtl: this.settings.lockTtlMs, channel })
  }

  extendLocks(locks: Lock[]) {
    const inRedis = locks.map(({ key, token }) => ({ key: this.keyStart + key, token }))
    return this.shared.scripts.extendLockMany(inRedis, { lockTtl: this.settings.lockTtlMs })
  }

  unlock(key: string, token: string, backoffMs: number, done: Done<unknown>): void {
    this.unlocker(backoffMs)({ key: this.keyStart + key, token }, done)
  }

  fill(key: string, token: string, value: Stored, done: Done<Write | Failed>): void {
    if (value === null) this.fillNull({ key: this.keyStart + key, token }, done)
    else this.fillValue({ key: this.keyStart + key, token, value }, done)
  }

  invalidate(keys: string[]) {
    return remove(this.shared.runner, this.inRedis(keys), this.shared.channel)
  }

  /** A load in flight has a key too, its lock, and SCAN returns every key that exists throughout. */
  async clear(): Promise<void> {
    const { health, runner, channel } = this.shared
    const { keyPrefix } = health.connection
    const start = keyPrefix + this.keyStart
    const pattern = `${start.replace(/[\\*?[\]]/g, '\\$&')}*`
    const primaries = await health.limit(health.connection.primaries())
    for (const primary of primaries) {
      let cursor = '0'
      do {
        const page = await health.limit(primary.send('SCAN', cursor, 'MATCH', pattern, 'COUNT', '1000'))
        const [next, found] = page as [string, string[]]
        const outcomes = await remove(
          runner,
          found.map((key) => key.slice(keyPrefix.length)),
        )
        for (const outcome of outcomes) if (outcome.status === 'error') throw outcome.error
        cursor = next
      } while (cursor !== '0')
    }
    await health.limit(primaries[0].send('PUBLISH', channel, JSON.stringify(['cleared', start]))).catch((error) => {
      // Like the scripts, a user who may not publish still gets its deletes confirmed.
      if (!hasCode(error, 'REDIS_ERROR')) throw error
    })
  }

  private inRedis(keys: string[]): string[] {
    return keys.map((key) => this.keyStart + key)
  }
}
