import { Batcher, SMALL_BATCH } from '../batcher'
import { invalid } from '../checks'
import type { Stamp } from '../defences/local-tier'
import { callingSlot } from '../defences/slots'
import { ignore } from '../errors'
import type { Found, Peek } from '../scripts/peek'
import { chunks, type Failed, MAX_BATCH } from '../scripts/runner'
import type { Flights } from './flights'
import { Deadline, Get } from './get'
import type { Loader } from './options'
import type { Parts } from './shared'
import { Timeouts } from './timeouts'
import type { Copy } from './values'

/** A larger reply is slower for each value in it: all of them are copied before the first is decoded. */
const REPLY_BYTES = 120_000
const FLOOD_IDS = 8
const FLOOD_SHARE = 0.8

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

  private readonly waits: Timeouts
  private readonly waitsWithStale: Timeouts
  /** The filter rejected most of the last batch. */
  private isFlooded = false
  /** How many values of the size last seen fit in a reply. */
  private perReply = MAX_BATCH

  constructor(
    private readonly parts: Parts<Id, V>,
    private readonly flights: Flights<Id, V>,
  ) {
    const { shared, settings } = parts
    // The misses of a batch share one call of loadMany, so then the batch stays whole.
    this.batcher = new Batcher(shared.outbox, (groups) => this.send(groups), settings.loadMany !== undefined)
    this.waits = new Timeouts(settings.waitMs)
    this.waitsWithStale = new Timeouts(settings.waitWithStaleMs)
  }

  /** Throws on a bad id. */
  read(id: Id, load: Loader<Id, V> | undefined): Promise<V | null> {
    const key = this.admit(id)
    if (key === undefined) return Promise.resolve(null)
    const copy = this.localCopy(key, id)
    return copy ? (copy.shared ?? Promise.resolve(copy.open())) : this.readRedis(key, id, load)
  }

  /** The same steps, with one promise for all the ids. */
  readMany(ids: Id[], load: Loader<Id, V> | undefined): Promise<(V | null)[]> {
    return this.waitFor((resolve, reject) => {
      const values = new Array<V | null>(ids.length)
      let missing = ids.length
      const put = (value: V | null, index: number) => {
        values[index] = value
        if (--missing === 0) resolve(values)
      }
      if (missing === 0) resolve(values)
      ids.forEach((id, index) => {
        const key = this.admit(id)
        const copy = key === undefined ? undefined : this.localCopy(key, id)
        if (key === undefined || copy) put(copy ? copy.open() : null, index)
        else this.enqueue(new Get(this.parts, key, id, load, index, put, reject))
      })
    })
  }

  /** The id's key, unless `validate` turns it away. */
  private admit(id: Id): string | undefined {
    const { settings, reporter } = this.parts
    reporter.counters.gets++
    if (!settings.validate || settings.validate(id)) return settings.keyOf(id)
    reporter.counters.filtered++
    return undefined
  }

  private localCopy(key: string, id: Id): Copy<V> | undefined {
    const { local, hotKeys } = this.parts
    const copy = local?.get(key)
    if (!copy) return undefined
    this.noteHit(key, 'local')
    if (!copy.isNull) hotKeys?.count(key, id)
    return copy
  }

  private readRedis(key: string, id: Id, load: Loader<Id, V> | undefined): Promise<V | null> {
    return this.waitFor((resolve, reject) => this.enqueue(new Get(this.parts, key, id, load, -1, resolve, reject)))
  }

  /** If the caller is itself a loader, it may have to lend out its slot while it waits. */
  private waitFor<T>(start: (resolve: (value: T) => void, reject: (error: unknown) => void) => void): Promise<T> {
    const slot = callingSlot()
    return slot ? this.flights.origin.slots.lendWhile(slot, new Promise(start)) : new Promise(start)
  }

  private enqueue(get: Get<Id, V>): void {
    const { settings } = this.parts
    if (!(get.load ?? settings.load ?? settings.loadMany))
      throw invalid('load', 'given to the cache or the get', undefined)
    const joined = this.unsent.get(get.key)?.push(get)
    if (joined) return
    const group = [get]
    this.unsent.set(get.key, group)
    this.batcher.add(group)
  }

  private send(groups: Group<Id, V>[]): Promise<void> {
    if (groups.length <= this.perReply) return this.lookUp(groups)
    return Promise.all(chunks(groups, this.perReply).map((some) => this.lookUp(some))).then(ignore)
  }

  private async lookUp(groups: Group<Id, V>[]): Promise<void> {
    const { settings, store, local, bloom, shared } = this.parts
    this.unsent = new Map()
    const deadline = new Deadline(this.waits, groups)
    for (const group of groups) for (const get of group) get.waitUntil(deadline)

    // A copy made before the subscription is up would be thrown away as it starts.
    if (local && shared.subscription.isStarting) await shared.subscription.started()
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
    // In a flood nearly every id needs the filter, so it is asked in the same write. Otherwise a hit pays nothing for it.
    const [peeking, early] = this.isFlooded
      ? shared.health.connection.together(() => [store.peek(keys), bloom?.areAbsent(keys)] as const)
      : [store.peek(keys)]
    const peeks = await peeking
    const missing: number[] = []
    let bytes = 0
    for (let at = 0; at < asked.length; at++) {
      const peek = peeks[at]
      if (peek.status === 'found') bytes += peek.value?.length ?? 0
      if (peek.status === 'undecided' && bloom) missing.push(at)
      else if (!this.answer(asked[at], peek, stamp)) this.miss(asked[at])
    }
    if (bytes > 0 && !settings.loadMany) {
      this.perReply = Math.min(MAX_BATCH, Math.floor((asked.length * REPLY_BYTES) / bytes) || 1)
      // A batch that left with its first few keys would fetch a large hot value once for each of its gets.
      this.batcher.most = Math.max(SMALL_BATCH, this.perReply)
    }

    let rejected = 0
    if (bloom && missing.length > 0) {
      const absent = await (early ?? bloom.areAbsent(missing.map((at) => keys[at])))
      for (const [nth, at] of missing.entries()) {
        if (absent[early ? at : nth] && this.filterOut(asked[at])) rejected++
        else this.miss(asked[at])
      }
    }
    this.isFlooded = rejected > Math.max(FLOOD_IDS, asked.length * FLOOD_SHARE)
  }

  /** False if the gets need a flight. */
  private answer(group: Group<Id, V>, peek: Peek | Failed, stamp: Stamp | undefined): boolean {
    const { key } = group[0]
    const { settings, local } = this.parts
    // A failover can put an invalidation back in doubt while the read is on its way.
    if (peek.status === 'undecided' || this.flights.unconfirmed(key)) return false
    if (peek.status === 'error') {
      // If this was the read that found Redis down, an older copy has just become good enough.
      const copy = local?.get(key)
      if (!copy) return false
      for (const get of group) {
        this.noteHit(key, 'local')
        get.succeed(copy.open())
      }
      return true
    }
    if (peek.freshFor > 0 || -peek.freshFor < settings.revalidateMs) return this.serve(group, peek, stamp)
    const stale = -peek.freshFor < settings.staleIfErrorMs ? peek.value : null
    for (const get of group) get.holdStale(stale, this.waitsWithStale)
    return false
  }

  private serve(group: Group<Id, V>, { value, freshFor }: Found, stamp: Stamp | undefined): boolean {
    const { key } = group[0]
    const { settings, values } = this.parts
    try {
      const copy = freshFor > 0 ? this.flights.keepLocally(key, value, stamp, freshFor) : undefined
      for (const get of group) {
        const opened = copy ? copy.open() : values.decode(value)
        if (freshFor <= 0) get.succeedStale(opened)
        else {
          this.noteHit(key, 'redis')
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

  /** False if an add of the id is still in doubt, and so may be missing from the filter. */
  private filterOut(group: Group<Id, V>): boolean {
    if (this.flights.unconfirmed(group[0].key)) return false
    this.parts.reporter.counters.filtered += group.length
    for (const get of group) get.succeed(null)
    return true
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

  private noteHit(key: string, tier: 'local' | 'redis'): void {
    const { reporter, shared, settings } = this.parts
    if (tier === 'local') reporter.counters.localHits++
    else reporter.counters.redisHits++
    shared.events.emit.hit?.({ cache: settings.name, key, tier })
  }
}
