import { invalid, onlyOptions, optionalFunction } from '../checks'
import { ignore } from '../errors'
import type { Ids } from '../ids'
import type { Counters } from '../observe/counters'
import type { BloomState, BreakerState, EventName, Listener } from '../observe/events'
import { abortable, type Schedule } from '../timers'
import { Bloom } from './bloom'
import type { Engine } from './engine'
import type { Loader } from './options'
import { type KeepWarmOptions, Warmer, type WarmOptions, type WarmProgress } from './warmer'

export interface GetOptions<Id, V> {
  /** Rejects this get when it aborts. The load goes on, since others may be sharing it. */
  signal?: AbortSignal
  /** Used in place of the cache's loader, if this get is the one that loads. */
  load?: Loader<Id, V>
}

export interface Stats extends Counters {
  /** `localHits` and `redisHits` together. */
  hits: number
  loadsInFlight: number
  loadsQueued: number
  /** Keys whose invalidation Redis has yet to confirm. */
  pendingInvalidations: number
  /** The whole cache is in doubt, and is not used until it has been cleared. */
  bypassed: boolean
  localSize: number
  breaker: BreakerState
  bloom: BloomState | undefined
}

function listOf<Id>(ids: Iterable<Id>): Id[] {
  if (typeof ids === 'object' && ids !== null && Symbol.iterator in ids) return [...ids]
  throw invalid('ids', 'an array or another iterable', ids)
}

export class Cache<Id, V> {
  readonly name: string
  readonly bloom: Bloom<Id>
  readonly #engine: Engine<Id, V>
  readonly #warmer: Warmer<Id, V>

  /** Made by `breakwater.cache()`. */
  constructor(engine: Engine<Id, V>) {
    this.#engine = engine
    this.#warmer = new Warmer(engine.parts, engine.flights, (n) => this.hotKeys(n))
    this.name = engine.parts.settings.name
    this.bloom = new Bloom(engine.parts, (id) => this.invalidate(id))
  }

  /** Null means that the origin has no such row. */
  get(id: Id, options?: GetOptions<Id, V>): Promise<V | null> {
    // Not an async function: that would add two turns of the microtask queue to every hit.
    try {
      const { reader } = this.#open()
      if (options === undefined) return reader.read(id, undefined)
      return this.#withOptions(options, (load) => reader.read(id, load))
    } catch (error) {
      return Promise.reject(error)
    }
  }

  /** Answers in the order of the ids. */
  async getMany(ids: Iterable<Id>, options: GetOptions<Id, V> = {}): Promise<(V | null)[]> {
    const { reader } = this.#open()
    return this.#withOptions(options, (load) => reader.readMany(listOf(ids), load))
  }

  /** Invalidates the id and stores this value in its place. Call it after the database commits. */
  async set(id: Id, value: V | null): Promise<void> {
    const { writer, parts } = this.#open()
    await writer.set(parts.settings.keyOf(id), value)
  }

  /** Call it after the database commits. If it rejects, the process keeps retrying. */
  invalidate(id: Id): Promise<void> {
    try {
      const { writer, parts } = this.#open()
      return writer.invalidate([parts.settings.keyOf(id)])
    } catch (error) {
      return Promise.reject(error)
    }
  }

  async invalidateMany(ids: Iterable<Id>): Promise<void> {
    const { writer, parts } = this.#open()
    const keys: string[] = []
    const errors: unknown[] = []
    for (const id of listOf(ids)) {
      try {
        keys.push(parts.settings.keyOf(id))
      } catch (error) {
        errors.push(error)
      }
    }
    // One bad id must not leave the rows beside it stale.
    await writer.invalidate(keys)
    if (errors.length > 0) throw errors[0]
  }

  /** Invalidates every id, by scanning each primary. The Bloom filter stops filtering until it is rebuilt. */
  async clear(): Promise<void> {
    await this.#open().writer.clear()
  }

  /** The fleet's most read ids, hottest first. A score is a count of gets that halves every ten minutes. */
  async hotKeys(n = 10): Promise<{ id: Id; score: number }[]> {
    const { ranking } = this.#open()
    await ranking.flush().catch(ignore)
    return ranking.top(n)
  }

  /** Loads the ids that are not fresh. It resolves with the failures rather than rejecting on one. */
  async warm(
    ids: Ids<Id> | ({ top: number } & WarmOptions<Id>),
    options: WarmOptions<Id> = {},
  ): Promise<WarmProgress<Id>> {
    this.#open()
    return this.#warmer.warm(ids, options)
  }

  /** Refreshes ids before they expire, once for the fleet, until it is stopped or the breakwater is closed. */
  keepWarm(options: KeepWarmOptions<Id>): Schedule {
    this.#open()
    return this.#warmer.keepWarm(options)
  }

  /** Returns the way to stop listening. */
  on<Name extends EventName>(event: Name, listener: Listener<Name>): () => void {
    return this.#engine.parts.shared.events.on(event, listener, this.name)
  }

  stats(): Stats {
    const { parts, flights, writer } = this.#engine
    const { counters } = parts.reporter
    return {
      ...counters,
      hits: counters.localHits + counters.redisHits,
      loadsInFlight: flights.origin.slots.taken,
      loadsQueued: flights.origin.queued + flights.origin.inLine,
      pendingInvalidations: writer.unconfirmed.size,
      bypassed: writer.unconfirmed.isEverything,
      localSize: parts.local?.size ?? 0,
      breaker: flights.origin.breaker.state,
      bloom: parts.bloom?.state,
    }
  }

  #open(): Engine<Id, V> {
    const engine = this.#engine
    if (engine.isClosed) throw engine.parts.shared.closing.reason
    return engine
  }

  #withOptions<T>(options: GetOptions<Id, V>, read: (load: Loader<Id, V> | undefined) => Promise<T>): Promise<T> {
    const { signal, load } = onlyOptions('get', options, ['signal', 'load'])
    signal?.throwIfAborted()
    const answer = read(optionalFunction('load', load))
    return signal ? abortable(answer, signal) : answer
  }
}
