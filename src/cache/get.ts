import type { Value } from '../client/connection'
import { BreakwaterError, hasCode } from '../errors'
import type { Loader } from './options'
import type { Parts } from './shared'
import type { Stored } from './values'
import type { Waiter } from './waiters'

/** One timer for all the gets of a batch. It keeps the process alive only once one of them has missed. */
export class Deadline {
  private readonly startedAt = performance.now()
  private readonly timer: NodeJS.Timeout
  private readonly gets: { timeOut(deadline: Deadline): void }[] = []
  private open = 0

  constructor(
    readonly ms: number,
    inPlaceOf?: Deadline,
  ) {
    const spentMs = inPlaceOf ? this.startedAt - inPlaceOf.startedAt : 0
    // The immediate lets replies that arrived while the event loop was busy be read first.
    this.timer = setTimeout(() => setImmediate(() => this.expire()), Math.max(1, Math.floor(ms - spentMs))).unref()
  }

  enter(get: { timeOut(deadline: Deadline): void }): void {
    this.gets.push(get)
    this.open++
  }

  hold(): void {
    this.timer.ref()
  }

  leave(): void {
    if (--this.open === 0) clearTimeout(this.timer)
  }

  private expire(): void {
    for (const get of this.gets) get.timeOut(this)
  }
}

/** One caller's get, and the ladder by which it settles: fresh, stale if allowed, fallback, error. */
export class Get<Id, V> implements Waiter<Id, V> {
  isSettled = false
  sawValue = false
  deadline: Deadline | undefined
  /** Read after this get began, so that no earlier invalidation can have missed it. */
  private stale: Value | undefined

  constructor(
    private readonly parts: Parts<Id, V>,
    readonly key: string,
    readonly id: Id,
    readonly load: Loader<Id, V> | undefined,
    readonly isBulk: boolean,
    private readonly resolve: (value: V | null | Promise<V | null>) => void,
    private readonly reject: (error: unknown) => void,
  ) {}

  get isBackground(): boolean {
    return false
  }

  waitUntil(deadline: Deadline): void {
    this.deadline?.leave()
    this.deadline = deadline
    deadline.enter(this)
  }

  succeed(value: V | null): void {
    if (!this.settle()) return
    // Only rows that exist are counted, so a flood of made-up ids never reaches the ranking.
    if (value !== null) this.parts.hotKeys?.count(this.key, this.id)
    this.resolve(value)
  }

  succeedStale(value: V | null, error?: unknown): void {
    const { reporter, shared, settings } = this.parts
    reporter.counters.stale++
    shared.events.emit.stale?.({ cache: settings.name, key: this.key, error })
    this.succeed(value)
  }

  /** Redis holds an expired value, which is null here if it is too old to use. With one at hand a get waits less. */
  holdStale(stale: Stored): void {
    this.sawValue = true
    if (stale === null || this.isSettled) return
    this.stale = stale
    this.waitUntil(new Deadline(this.parts.settings.waitWithStaleMs, this.deadline))
  }

  answer(stored: Stored): void {
    if (this.isSettled) return
    try {
      this.succeed(this.parts.values.decode(stored))
    } catch (error) {
      this.fail(error)
    }
  }

  timeOut(deadline: Deadline): void {
    if (this.isSettled || deadline !== this.deadline) return
    const what = `'${this.parts.settings.name}:${this.key}'`
    this.fail(new BreakwaterError('WAIT_TIMEOUT', `No value for ${what} came within ${deadline.ms} ms`))
  }

  fail(error: unknown): void {
    if (this.isSettled || this.answerStale(error)) return
    const { key, id } = this
    const { reporter, shared, settings } = this.parts
    const { fallback } = settings
    this.settle()
    if (!fallback || hasCode(error, 'CLOSED')) {
      reporter.counters.failures++
      this.reject(error)
      return
    }
    reporter.counters.fallbacks++
    shared.events.emit.fallback?.({ cache: settings.name, key, error })
    this.resolve((async () => (await fallback(id, error)) ?? null)())
  }

  private answerStale(error: unknown): boolean {
    if (this.stale === undefined) return false
    try {
      this.succeedStale(this.parts.values.decode(this.stale), error)
      return true
    } catch {
      return false
    }
  }

  private settle(): boolean {
    if (this.isSettled) return false
    this.isSettled = true
    this.deadline?.leave()
    return true
  }
}
