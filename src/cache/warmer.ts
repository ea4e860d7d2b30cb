import { type Duration, delayMs, invalid, onlyOptions, optionalFunction, wholeNumber } from '../checks'
import { hasCode } from '../errors'
import { type Ids, inChunks } from '../ids'
import { abortable, pause, repeatRandomly, type Schedule } from '../timers'
import type { Flights } from './flights'
import type { Parts } from './shared'
import { stoppable } from './stoppable'
import { currentScope } from './waiters'

export interface WarmProgress<Id> {
  loaded: number
  /** Already fresh, loaded by another process meanwhile, or refused by `validate`. */
  skipped: number
  failed: number
  /** The first 100 failures. */
  errors: { id: Id; error: unknown }[]
}

export interface WarmOptions<Id> {
  /** The most loads a second, by ids. Without it the origin's budget is the only pace. */
  perSecond?: number
  signal?: AbortSignal
  onProgress?(progress: WarmProgress<Id>): void
}

export interface KeepWarmOptions<Id> {
  /** This many of the fleet's hottest ids. */
  top?: number
  /** Or these: an array or Set, or a function that is asked each time. */
  ids?: readonly Id[] | ReadonlySet<Id> | (() => Ids<Id> | Promise<Ids<Id>>)
  /** About how often to look: a sixth of the TTL by default, and at most a minute. */
  every?: Duration
}

const CHUNK = 250
const KEPT_ERRORS = 100
const BUSY_PAUSE_MS = 100
/** A key is refreshed when it has this many intervals left: the longest gap between looks, and time for the load. */
const INTERVALS_AHEAD = 2.5

/** Loads entries before anyone asks for them. They go through flights like any load, but in the background lane. */
export class Warmer<Id, V> {
  constructor(
    private readonly parts: Parts<Id, V>,
    private readonly flights: Flights<Id, V>,
    private readonly hottest: (n: number) => Promise<{ id: Id }[]>,
  ) {}

  async warm(what: Ids<Id> | { top: number }, options: WarmOptions<Id>): Promise<WarmProgress<Id>> {
    const { closing } = this.parts.shared
    const isTop = typeof what === 'object' && what !== null && 'top' in what
    const { top, ...given } = { top: undefined, ...(isTop ? what : {}), ...options }
    const { perSecond, signal, onProgress } = onlyOptions('warm', given, ['perSecond', 'signal', 'onProgress'])
    if (perSecond !== undefined) wholeNumber('perSecond', perSecond)
    optionalFunction('onProgress', onProgress)
    this.expectLoader()
    return stoppable(signal, closing, async (stop) => {
      const ids = isTop ? await abortable(this.top(wholeNumber('top', top ?? 0)), stop) : what
      return abortable(this.warmAll(ids, 0, { perSecond, onProgress, signal: stop }), stop)
    })
  }

  keepWarm(options: KeepWarmOptions<Id>): Schedule {
    const { settings, shared } = this.parts
    const { top, ids, every } = onlyOptions('keepWarm', options, ['top', 'ids', 'every'])
    if ((top === undefined) === (ids === undefined)) throw invalid('keepWarm', "given either 'top' or 'ids'", options)
    if (top !== undefined) wholeNumber('top', top)
    const everyMs = delayMs('every', every ?? Math.max(1, Math.min(60_000, settings.ttlMs / 6)))
    if (everyMs * 1.25 >= settings.ttlMs) throw invalid('every', 'under four fifths of the ttl', every)
    this.expectLoader()
    const list = ids === undefined || typeof ids === 'function' ? undefined : copyOf(ids)
    // Below the TTL, or each process would refresh what another has just loaded.
    const aheadMs = Math.floor(Math.min(everyMs * INTERVALS_AHEAD, (everyMs * 1.25 + settings.ttlMs) / 2))
    return repeatRandomly(
      everyMs,
      shared.closing,
      async (signal) => {
        const due = list ?? (typeof ids === 'function' ? await ids() : await this.top(top ?? 0))
        await this.warmAll(due, aheadMs, { signal })
      },
      (error) => this.parts.report('schedule', undefined, error),
    )
  }

  private expectLoader(): void {
    const { load, loadMany } = this.parts.settings
    if (!(load ?? loadMany)) throw invalid('load', 'given to a cache that is warmed', load)
  }

  private async top(n: number): Promise<Id[]> {
    return (await this.hottest(n)).map(({ id }) => id)
  }

  private async warmAll(ids: Ids<Id>, aheadMs: number, options: WarmOptions<Id> & { signal: AbortSignal }) {
    const { perSecond = Infinity, signal, onProgress } = options
    const progress: WarmProgress<Id> = { loaded: 0, skipped: 0, failed: 0, errors: [] }
    if (this.parts.local) await this.parts.shared.subscription.started()
    let notBefore = 0
    for await (const chunk of inChunks(ids, Math.min(CHUNK, Math.ceil(perSecond / 10)))) {
      if (notBefore > performance.now()) await pause(notBefore - performance.now(), signal)
      signal.throwIfAborted()
      const startedAt = performance.now()
      const due = await this.dueAmong(this.keyed(chunk, progress), aheadMs)
      progress.skipped += chunk.length - due.length
      await Promise.all(due.map((each) => this.warmOne(each, aheadMs, progress, signal)))
      // What another process loaded is not in the local tier yet.
      if (this.parts.local) await this.dueAmong(due, aheadMs)
      notBefore = startedAt + (due.length / perSecond) * 1000
      onProgress?.({ ...progress, errors: [...progress.errors] })
    }
    return progress
  }

  private keyed(ids: Id[], progress: WarmProgress<Id>): { id: Id; key: string }[] {
    const { validate, keyOf } = this.parts.settings
    const byKey = new Map<string, { id: Id; key: string }>()
    for (const id of ids) {
      try {
        if (validate && !validate(id)) continue
        const key = keyOf(id)
        byKey.set(key, { id, key })
      } catch (error) {
        progress.skipped--
        noteFailure(progress, id, error)
      }
    }
    return [...byKey.values()]
  }

  /** Copies the fresh entries into the local tier, and returns the others. */
  private async dueAmong<T extends { key: string }>(wanted: T[], aheadMs: number): Promise<T[]> {
    const { store, local } = this.parts
    const stamp = local?.stamp()
    const peeks = await store.peek(wanted, true)
    return wanted.filter(({ key }, at) => {
      const peek = peeks[at]
      if (peek.status !== 'found' || this.flights.unconfirmed(key)) return true
      if (peek.value !== null && peek.freshFor <= aheadMs) return true
      try {
        this.flights.keepLocally(key, peek.value, stamp, peek.freshFor)
        return false
      } catch {
        return true
      }
    })
  }

  private async warmOne(
    each: { id: Id; key: string },
    aheadMs: number,
    progress: WarmProgress<Id>,
    signal: AbortSignal,
  ) {
    const { id, key } = each
    while (!signal.aborted) {
      try {
        const wasLoaded = await new Promise<boolean>((resolve, fail) => {
          const answer = (_: unknown, loaded: boolean) => resolve(loaded)
          const scope = currentScope()
          const waiter = { id, scope, isBulk: true, isBackground: true, sawValue: true, isSettled: false, answer, fail }
          this.flights.join(key, waiter, aheadMs)
        })
        progress[wasLoaded ? 'loaded' : 'skipped']++
        return
      } catch (error) {
        // Giving way to live traffic is not a failure.
        if (!hasCode(error, 'ORIGIN_BUSY')) return noteFailure(progress, id, error)
        await pause(BUSY_PAUSE_MS)
      }
    }
  }
}

/** An iterator could be read only once. */
function copyOf<Id>(ids: Iterable<Id>): Id[] {
  if (typeof ids === 'object' && ids !== null && Symbol.iterator in ids) return [...ids]
  throw invalid('ids', 'an array, a Set or a function that returns the ids', ids)
}

function noteFailure<Id>(progress: WarmProgress<Id>, id: Id, error: unknown): void {
  progress.failed++
  if (progress.errors.length < KEPT_ERRORS) progress.errors.push({ id, error })
}
