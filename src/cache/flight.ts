import type { Value } from '../client/connection'
import { BreakwaterError } from '../errors'
import type { Read } from '../scripts/outcomes'
import type { Failed } from '../scripts/runner'
import type { Flights } from './flights'
import type { Lease } from './leases'
import { BRIEF_BACKOFF_MS, Load } from './load'
import { type Waiter, Waiters } from './waiters'

const POLL_MS = { subscribed: 1000, unsubscribed: 50 }

export type OnRead = (found: 'value' | 'nothing' | 'fault') => void

/**
 * This process's one attempt to get a fresh value for one key: ask for the lock, then answer, wait or load, and go
 * round again for whoever is left. Each step calls the next, since the promises between them would be much of a
 * miss's cost.
 */
export class Flight<Id, V> {
  /** The key is locked and has no value, so newcomers need not look in Redis before they join. */
  isEmpty = false
  readonly waiters: Waiters<Id, V>
  private load: Load<Id, V> | undefined
  /** The origin holds a place for it, until its first answer from Redis. */
  private isExpected = true
  private wasWoken = false
  private poll: NodeJS.Timeout | undefined
  private mustReplace = false

  constructor(
    readonly flights: Flights<Id, V>,
    readonly key: string,
    first: Waiter<Id, V>,
    private readonly aheadMs: number,
    private onFirstRead: OnRead | undefined,
  ) {
    this.waiters = new Waiters(first)
  }

  join(waiter: Waiter<Id, V>): void {
    this.waiters.add(waiter)
    if (!waiter.isBackground) this.load?.promote()
  }

  wake(hasChanged: boolean): void {
    this.wasWoken = true
    this.isEmpty = false
    if (hasChanged) this.load?.keyChanged()
    if (!this.poll) return
    clearTimeout(this.poll)
    this.poll = undefined
    this.flights.resume(this)
  }

  /** Begins a round, or ends the flight if nobody is left. */
  ask(): void {
    const { flights, key, waiters } = this
    const { store } = flights.parts
    if (!waiters.dropSettled()) {
      this.arrive()
      flights.end(key)
      return
    }
    this.wasWoken = this.isEmpty = false
    waiters.cover()
    const error = flights.closedBy ?? flights.unconfirmed(key)
    const act = (read: Read<Value> | Failed) => this.act(read)
    if (error) act({ status: 'error', error })
    else if (this.mustReplace) {
      this.mustReplace = false
      void store.takeLocks([key]).then(([lock]) => act(lock))
    } else store.getOrLock(key, this.aheadMs, act)
  }

  private arrive(): void {
    if (this.isExpected) this.flights.origin.arrive()
    this.isExpected = false
  }

  private noteRead(found: Parameters<OnRead>[0]): void {
    this.onFirstRead?.(found)
    this.onFirstRead = undefined
  }

  private act(read: Read<Value> | Failed): void {
    const { flights, key, waiters } = this
    if (read.status !== 'hit' && read.status !== 'null') this.noteRead(read.status === 'error' ? 'fault' : 'nothing')
    this.arrive()
    this.isEmpty = (read.status === 'acquired' || read.status === 'wait') && !this.wasWoken && !waiters.sawValue
    switch (read.status) {
      case 'hit':
      case 'null':
        this.answer(read.status === 'hit' ? read.value : null)
        break
      case 'wait':
        this.sleep(read.retryAfter)
        break
      case 'backoff':
        if (read.retryAfter <= BRIEF_BACKOFF_MS) this.sleep(read.retryAfter)
        else this.fail(this.backoffError())
        break
      case 'acquired':
        this.startLoad(flights.leases.hold(key, read.token))
        break
      case 'error':
        if (read.error.code === 'REDIS_ERROR') flights.parts.report('read', key, read.error)
        // A background load is only for the cache, which cannot take it.
        if (flights.closedBy || !waiters.isAnyLive) this.fail(read.error)
        else if (flights.failedLately.has(key)) this.fail(this.backoffError())
        else this.startLoad(undefined, read.error.code === 'REDIS_UNAVAILABLE')
    }
  }

  private answer(stored: Value | null): void {
    const { flights, key } = this
    // The client may have sent the call again to a new primary, which may have missed an invalidation.
    const isInDoubt = flights.unconfirmed(key) !== undefined
    const content = isInDoubt ? undefined : flights.contentOf(key, stored)
    this.mustReplace = !isInDoubt && !content
    this.noteRead(content ? 'value' : 'fault')
    if (content) this.waiters.answer(content, false)
    this.ask()
  }

  private fail(error: unknown): void {
    this.waiters.fail(error)
    this.flights.resume(this)
  }

  private startLoad(lease: Lease | undefined, lackedRedis = false): void {
    this.load = new Load(this, lease, lackedRedis, !this.load?.wasDropped)
    this.flights.origin.submit(this.load)
  }

  /** Those who came too late for this process's own failed load get its error too. */
  private backoffError(): unknown {
    const message = `A load of '${this.flights.parts.settings.name}:${this.key}' has just failed, so it is backed off`
    return this.load?.loaderError ?? new BreakwaterError('LOAD_BACKOFF', message)
  }

  private sleep(lockRunsMs: number): void {
    const pollMs = this.flights.parts.shared.subscription.isLive ? POLL_MS.subscribed : POLL_MS.unsubscribed
    // The message comes on another connection, and may have overtaken the reply.
    if (this.wasWoken) this.ask()
    else this.poll = setTimeout(() => this.wake(false), Math.min(lockRunsMs, pollMs)).unref()
  }
}
