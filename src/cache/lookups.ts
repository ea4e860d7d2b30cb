import { Batcher, SMALL_BATCH } from '../batcher'
import type { Stamp } from '../defences/local-tier'
import { ignore } from '../errors'
import type { Found, Peek } from '../scripts/peek'
import { chunks, type Failed, MAX_BATCH } from '../scripts/runner'
import type { Flights } from './flights'
import { Deadline, type Get, noteHit } from './get'
import type { Misses } from './misses'
import type { Parts } from './shared'
import { Timeouts } from './timeouts'

/** A larger reply is slower for each value in it: all of them are copied before the first is decoded. */
const REPLY_BYTES = 120_000
const FLOOD_IDS = 8
const FLOOD_SHARE = 0.8

/** Looks a batch of gets up in Redis and in the Bloom filter. A key's first get stands for all that follow it. */
export class Lookups<Id, V> {
  private readonly batcher: Batcher<Get<Id, V>>
  /**
   * The last get of each key. Gets share a read only while it is unsent: one already sent might miss an invalidation
   * that they have seen.
   */
  private unsent: Map<string, Get<Id, V>> | undefined
  /** The batch's first get. While it is alone, it is spared the table. */
  private first: Get<Id, V> | undefined
  private readonly waits: Timeouts
  private readonly waitsWithStale: Timeouts
  /** The filter rejected most of the last batch. */
  private isFlooded = false
  /** How many values of the size last seen fit in a reply. */
  private perReply = MAX_BATCH

  constructor(
    private readonly parts: Parts<Id, V>,
    private readonly flights: Flights<Id, V>,
    private readonly misses: Misses<Id, V>,
  ) {
    const { shared, settings } = parts
    // The misses of a batch share one call of loadMany, so then the batch stays whole.
    this.batcher = new Batcher(shared.outbox, (gets) => this.send(gets), settings.loadMany !== undefined)
    this.waits = new Timeouts(settings.waitMs)
    this.waitsWithStale = new Timeouts(settings.waitWithStaleMs)
  }

  add(get: Get<Id, V>): void {
    const { first } = this
    if (first) this.unsent ??= new Map<string, Get<Id, V>>().set(first.key, first)
    else this.first = get
    const last = this.unsent?.get(get.key)
    this.unsent?.set(get.key, get)
    if (last) last.next = get
    else this.batcher.add(get)
  }

  private send(gets: Get<Id, V>[]): Promise<void> {
    const { local, shared } = this.parts
    this.first = this.unsent = undefined
    const { misses } = this
    const asked = misses.mayTakeEarly ? gets.filter((get) => !misses.takeEarly(get)) : gets
    // A copy made before the subscription is up would be thrown away as it starts.
    const isStarting = local && shared.subscription.isStarting
    const answered = isStarting ? shared.subscription.started().then(() => this.split(asked)) : this.split(asked)

    // After the write, while Redis works. No get can have settled yet.
    const deadline = new Deadline(this.waits, () => gets.flatMap((first) => first.group()))
    for (const first of gets) for (let get: Get<Id, V> | undefined = first; get; get = get.next) get.waitUntil(deadline)
    if (asked.length < gets.length) deadline.hold()
    return answered
  }

  private split(gets: Get<Id, V>[]): Promise<void> {
    if (gets.length === 0) return Promise.resolve()
    const replies = Math.round(gets.length / this.perReply)
    if (replies <= 1) return this.look(gets)
    return Promise.all(chunks(gets, Math.ceil(gets.length / replies)).map((some) => this.look(some))).then(ignore)
  }

  private look(gets: Get<Id, V>[]): Promise<void> {
    const { store, local, bloom, shared } = this.parts
    const stamp = local?.stamp()
    if (!this.isFlooded) return store.peek(gets).then((peeks) => this.answerAll(gets, peeks, stamp))
    // In a flood nearly every id needs the filter, so it is asked in the same write. Otherwise a hit pays nothing for it.
    const [peeking, absent] = shared.health.connection.together(
      () => [store.peek(gets), bloom?.areAbsent(gets.map(({ key }) => key))] as const,
    )
    return peeking.then((peeks) => this.answerAll(gets, peeks, stamp, absent))
  }

  private answerAll(
    gets: Get<Id, V>[],
    peeks: (Peek | Failed)[],
    stamp: Stamp | undefined,
    absent?: Promise<boolean[]>,
  ): Promise<void> | undefined {
    const missing: number[] = []
    let bytes = 0
    for (let at = 0; at < gets.length; at++) {
      const peek = peeks[at]
      if (peek.status === 'found') bytes += peek.value?.length ?? 0
      if (peek.status === 'undecided') missing.push(at)
      else if (!this.answer(gets[at], peek, stamp)) this.misses.take(gets[at])
    }
    this.misses.noteLook(gets.length, missing.length)
    if (bytes > 0) this.fitReplies(bytes / gets.length)

    const { bloom } = this.parts
    if (bloom && missing.length > 0) {
      const checking =
        absent?.then((all) => missing.map((at) => all[at])) ?? bloom.areAbsent(missing.map((at) => gets[at].key))
      return checking.then((verdicts) => this.filter(gets, missing, verdicts))
    }
    this.isFlooded = false
    for (const at of missing) this.misses.take(gets[at])
    return undefined
  }

  private fitReplies(bytesPerKey: number): void {
    if (this.batcher.keepsWhole) return
    this.perReply = Math.min(MAX_BATCH, Math.floor(REPLY_BYTES / bytesPerKey) || 1)
    // A batch that left with its first few keys would fetch a large hot value once for each of its gets.
    this.batcher.most = Math.max(SMALL_BATCH, this.perReply)
  }

  private filter(gets: Get<Id, V>[], missing: number[], absent: boolean[]): void {
    let rejected = 0
    for (const [nth, at] of missing.entries()) {
      // An add of the id that is still in doubt may be missing from the filter.
      if (absent[nth] && !this.flights.unconfirmed(gets[at].key)) {
        const group = gets[at].group()
        this.parts.reporter.counters.filtered += group.length
        for (const get of group) get.succeed(null)
        rejected++
      } else this.misses.take(gets[at])
    }
    this.isFlooded = rejected > Math.max(FLOOD_IDS, gets.length * FLOOD_SHARE)
  }

  /** False if the gets need a flight. */
  private answer(first: Get<Id, V>, peek: Found | Failed, stamp: Stamp | undefined): boolean {
    const { key } = first
    const { settings, local } = this.parts
    // A failover can put an invalidation back in doubt while the read is on its way.
    if (this.flights.unconfirmed(key)) return false
    if (peek.status === 'error') {
      // If this was the read that found Redis down, an older copy has just become good enough.
      const copy = local?.get(key)
      if (!copy) return false
      for (const get of first.group()) {
        noteHit(this.parts, key, 'local')
        get.succeed(copy.open())
      }
      return true
    }
    if (peek.freshFor > 0 || -peek.freshFor < settings.revalidateMs) return this.serve(first, peek, stamp)
    const stale = -peek.freshFor < settings.staleIfErrorMs ? peek.value : null
    for (const get of first.group()) get.holdStale(stale, this.waitsWithStale)
    return false
  }

  private serve(first: Get<Id, V>, { value, freshFor }: Found, stamp: Stamp | undefined): boolean {
    const { key } = first
    const { settings, values } = this.parts
    try {
      const copy = freshFor > 0 ? this.flights.keepLocally(key, value, stamp, freshFor) : undefined
      for (let get: Get<Id, V> | undefined = first; get; get = get.next) {
        const opened = copy ? copy.open() : values.decode(value)
        if (freshFor <= 0) get.succeedStale(opened)
        else {
          noteHit(this.parts, key, 'redis')
          get.succeed(opened)
        }
      }
    } catch {
      // It cannot be decoded. The flight reads it once more, then reports it and replaces it.
      return false
    }
    if (freshFor <= settings.aheadMs && value !== null && !this.flights.get(key)) this.refresh(first)
    return true
  }

  private refresh({ key, id, load, scope, isBulk }: Get<Id, V>): void {
    const refresher = { id, load, scope, isBulk, isBackground: true, sawValue: true, isSettled: false }
    this.flights.join(key, { ...refresher, answer: ignore, fail: ignore }, this.parts.settings.aheadMs)
  }
}
