import type { AsyncResource } from 'node:async_hooks'
import { performance } from 'node:perf_hooks'
import type { Value } from '../client/connection'
import { BreakwaterError, hasCode, ignore } from '../errors'
import type { Loader } from './options'
import type { Parts } from './shared'
import type { Timeout, Timeouts } from './timeouts'
import type { Content, Stored } from './values'
import type { Waiter } from './waiters'

/** One timeout for gets that began together. */
export class Deadline {
  private readonly timeout: Timeout
  private open = 0

  constructor(
    readonly timeouts: Timeouts,
    gets: () => { timeOut(deadline: Deadline): void }[],
    readonly startedAt = performance.now(),
  ) {
    this.timeout = timeouts.add(() => {
      for (const get of gets()) get.timeOut(this)
    }, startedAt)
  }

  enter(): void {
    this.open++
  }

  /** While a get waits for a load, nothing else may be keeping the process alive. */
  hold(): void {
    this.timeouts.hold(this.timeout)
  }

  leave(): void {
    if (--this.open === 0) this.timeouts.cancel(this.timeout)
  }
}

export function noteHit<Id, V>(
  { reporter, shared, settings }: Parts<Id, V>,
  key: string,
  tier: 'local' | 'redis',
): void {
  if (tier === 'local') reporter.counters.localHits++
  else reporter.counters.redisHits++
  shared.events.emit.hit?.({ cache: settings.name, key, tier })
}

/** One caller's get, and the ladder by which it settles: fresh, stale if allowed, fallback, error. */
export class Get<Id, V> implements Waiter<Id, V> {
  isSettled = false
  sawValue = false
  deadline: Deadline | undefined
  /** The next get of the same key in the same batch. */
  next: Get<Id, V> | undefined
  /** Read after this get began, so that no earlier invalidation can have missed it. */
  private stale: Value | undefined

  constructor(
    private readonly parts: Parts<Id, V>,
    readonly key: string,
    readonly id: Id,
    readonly load: Loader<Id, V> | undefined,
    readonly scope: AsyncResource,
    /** Its place in a `getMany`, or -1. */
    private readonly index: number,
    private resolve: (value: V | null, index: number) => void,
    private reject: (error: unknown) => void,
  ) {}

  get isBulk(): boolean {
    return this.index >= 0
  }

  get isBackground(): boolean {
    return false
  }

  /** This get and those that follow it. The two loops that every hit passes through walk the links themselves. */
  group(): Get<Id, V>[] {
    const gets: Get<Id, V>[] = [this]
    for (let get = this.next; get; get = get.next) gets.push(get)
    return gets
  }

  waitUntil(deadline: Deadline): void {
    this.deadline?.leave()
    this.deadline = deadline
    deadline.enter()
  }

  succeed(value: V | null): void {
    if (!this.settle()) return
    // Only rows that exist are counted, so a flood of made-up ids never reaches the ranking.
    if (value !== null) this.parts.hotKeys?.count(this.key, this.id)
    this.resolve(value, this.index)
    // Its batch may live on, and through these would keep the value alive.
    this.resolve = this.reject = ignore
  }

  succeedStale(value: V | null, error?: unknown): void {
    const { reporter, shared, settings } = this.parts
    reporter.counters.stale++
    shared.events.emit.stale?.({ cache: settings.name, key: this.key, error })
    this.succeed(value)
  }

  /** Redis holds an expired value, which is null here if it is too old to use. With one at hand a get waits less. */
  holdStale(stale: Stored, timeouts: Timeouts): void {
    this.sawValue = true
    if (stale === null || this.isSettled) return
    this.stale = stale
    this.waitUntil(new Deadline(timeouts, () => [this], this.deadline?.startedAt))
  }

  answer(content: Content<V>): void {
    if (this.isSettled) return
    try {
      this.succeed(content.open())
    } catch (error) {
      this.fail(error)
    }
  }

  timeOut(deadline: Deadline): void {
    if (this.isSettled || deadline !== this.deadline) return
    const what = `'${this.parts.settings.name}:${this.key}'`
    this.fail(new BreakwaterError('WAIT_TIMEOUT', `No value for ${what} came within ${deadline.timeouts.ms} ms`))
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
    const last = async () => fallback(id, error)
    this.scope.runInAsyncScope(last).then((value) => this.resolve(value ?? null, this.index), this.reject)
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
