import { Batcher } from '../batcher'
import { invalid } from '../checks'
import type { Stamp } from '../defences/local-tier'
import { callingSlot } from '../defences/slots'
import { ignore } from '../errors'
import type { Found, Peek } from '../scripts/peek'
import { type Failed, MAX_BATCH } from '../scripts/runner'
import type { Flights } from './flights'
import { Deadline, Get } from './get'
import type { Loader } from './options'
import type { Parts } from './shared'
import type { Opener } from './values'

/** Small enough that Redis works on one batch while the process decodes another. */
const PEEK_BATCH = 32

/** The gets of one key in one batch. */
type Group<Id, V> = Get<Id, V>[]

/**
 * The read path: `validate`, the local tier, one look in Redis for a whole batch, the Bloom filter, and only then a
 * flight, which locks and loads.
 */
export class Reader<Id, V> {
  private readonly batcher: Batcher<Group<Id, V>>
  /** Gets share a read only while it is unsent: one already sent might miss an invalidation that they have seen. */
  private unsent = new Map<string, Group<Id, V>>()

  constructor(
    private readonly parts: Parts<Id, V>,
    private readonly flights: Flights<Id, V>,
  ) {
    // The misses of a batch share one call of loadMany, which matters more than overlap does.
    this.batcher = new Batcher((groups) => this.lookUp(groups), parts.settings.loadMany ? MAX_BATCH : PEEK_BATCH)
  }

  /** Throws on a bad id. */
  read(id: Id, load: Loader<Id, V> | undefined, isBulk: boolean): Promise<V | null> {
    const { parts } = this
    const { settings, reporter, local } = parts
    reporter.counters.gets++
    if (settings.validate && !settings.validate(id)) {
      reporter.counters.filtered++
      return Promise.resolve(null)
    }
    const key = settings.keyOf(id)
    const copy = local?.get(key)
    if (copy) {
      const value = this.openCopy(key, copy)
      if (value !== null) parts.hotKeys?.count(key, id)
      return Promise.resolve(value)
    }
    if (!(load ?? settings.load ?? settings.loadMany)) throw invalid('load', 'given to the cache or to the get', load)

    const answer = new Promise<V | null>((resolve, reject) => {
      this.enqueue(new Get(parts, key, id, load, isBulk, resolve, reject))
    })
    const slot = callingSlot()
    return slot ? this.flights.origin.slots.lendWhile(slot, answer) : answer
  }

  private enqueue(get: Get<Id, V>): void {
    const joined = this.unsent.get(get.key)?.push(get)
    if (joined) return
    const group = [get]
    this.unsent.set(get.key, group)
    this.batcher.add(group)
  }

  private async lookUp(groups: Group<Id, V>[]): Promise<void> {
    const { settings, store, local, shared } = this.parts
    this.unsent = new Map()
    const deadline = new Deadline(settings.waitMs)
    for (const group of groups) for (const get of group) get.waitUntil(deadline)

    // A copy made before the subscription is up would be thrown away as it starts.
    if (local && shared.subscription.starting) await shared.subscription.starting
    const asked: Group<Id, V>[] = []
    const keys: string[] = []
    for (const group of groups) {
      const { key } = group[0]
      if (this.flights.get(key)?.isEmpty || this.flights.unconfirmed(key)) this.miss(group)
      else {
        asked.push(group)
        keys.push(key)
      }
    }
    const stamp = local?.stamp()
    const peeks = await store.peek(keys)
    for (let at = 0; at < asked.length; at++) {
      if (!this.answer(asked[at], peeks[at], stamp)) this.miss(asked[at])
    }
  }

  /** False if the gets need a flight. */
  private answer(group: Group<Id, V>, peek: Peek | Failed, stamp: Stamp | undefined): boolean {
    const { key } = group[0]
    const { settings, local, bloom } = this.parts
    // A failover can put an invalidation back in doubt while the read is on its way.
    if (this.flights.unconfirmed(key)) return false
    if (peek.status === 'error') {
      // If this was the read that found Redis down, an older copy has just become good enough.
      const copy = local?.get(key)
      if (copy) for (const get of group) get.succeed(this.openCopy(key, copy))
      return copy !== undefined
    }
    if (peek.status === 'undecided') {
      void bloom?.isAbsent(key).then((isAbsent) => (isAbsent ? this.filterOut(group) : this.miss(group)))
      return bloom !== undefined
    }
    if (peek.freshFor > 0 || -peek.freshFor < settings.revalidateMs) return this.serve(group, peek, stamp)
    for (const get of group) get.holdStale(-peek.freshFor < settings.staleIfErrorMs ? peek.value : null)
    return false
  }

  private serve(group: Group<Id, V>, { value, freshFor }: Found, stamp: Stamp | undefined): boolean {
    const { key } = group[0]
    const { settings, reporter, shared, values } = this.parts
    try {
      const copy = freshFor > 0 ? this.flights.keepLocally(key, value, stamp, freshFor) : undefined
      for (const get of group) {
        const opened = copy ? copy() : values.decode(value)
        if (freshFor <= 0) get.succeedStale(opened)
        else {
          reporter.counters.redisHits++
          shared.events.emit.hit?.({ cache: settings.name, key, tier: 'redis' })
          get.succeed(opened)
        }
      }
    } catch {
      // It cannot be decoded. The flight reads it once more, then reports it and replaces it.
      return false
    }
    if (freshFor <= settings.aheadMs && value !== null && !this.flights.get(key)) this.refresh(group[0])
    return true
  }

  private refresh({ key, id, load, isBulk }: Get<Id, V>): void {
    const refresher = { id, load, isBulk, isBackground: true, sawValue: true, isSettled: false }
    this.flights.join(key, { ...refresher, answer: ignore, fail: ignore }, this.parts.settings.aheadMs)
  }

  private filterOut(group: Group<Id, V>): void {
    this.parts.reporter.counters.filtered += group.length
    for (const get of group) get.succeed(null)
  }

  private miss(group: Group<Id, V>): void {
    const { reporter } = this.parts
    for (const get of group) {
      if (get.isSettled) continue
      reporter.counters.misses++
      reporter.missLeader.count(get.key)
      get.deadline?.hold()
      this.flights.join(get.key, get)
    }
  }

  private openCopy(key: string, copy: Opener<V>): V | null {
    const { reporter, shared, settings } = this.parts
    reporter.counters.localHits++
    shared.events.emit.hit?.({ cache: settings.name, key, tier: 'local' })
    return copy()
  }
}
