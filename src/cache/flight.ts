import type { Value } from '../client/connection'
import { BreakwaterError } from '../errors'
import type { Read } from '../scripts/outcomes'
import type { Failed } from '../scripts/runner'
import type { Flights } from './flights'
import type { Lease } from './leases'
import { BRIEF_BACKOFF_MS, Load } from './load'
import { type Waiter, Waiters } from './waiters'

const POLL_MS = { subscribed: 1000, unsubscribed: 50 }

/**
 * This process's one attempt to get a fresh value for one key: ask for the lock, then answer, wait or load, and go
 * round again for whoever is left.
 */
export class Flight<Id, V> {
  /** The key is locked and has no value, so newcomers need not look in Redis before they join. */
  isEmpty = false
  private readonly waiters: Waiters<Id, V>
  private load: Load<Id, V> | undefined
  private wasWoken = false
  private endSleep: (() => void) | undefined
  private mustReplace = false

  constructor(
    private readonly flights: Flights<Id, V>,
    private readonly key: string,
    first: Waiter<Id, V>,
    private readonly aheadMs: number,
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
    this.endSleep?.()
  }

  async run(): Promise<void> {
    const { flights, key, waiters } = this
    const { origin, parts } = flights
    // Even when there is no line, this lets the rest of the batch's callers join first.
    await origin.reserve(!waiters.isAnyLive, parts.settings.loadMany !== undefined && !waiters.leader.load)
    let isExpected = true
    while (waiters.dropSettled()) {
      this.wasWoken = this.isEmpty = false
      waiters.cover()
      const refusal = flights.closedBy ?? flights.unconfirmed(key)
      const read: Read<Value> | Failed = refusal ? { status: 'error', error: refusal } : await this.getOrLock()
      if (isExpected) origin.arrive()
      isExpected = false
      await this.act(read)
    }
    if (isExpected) origin.arrive()
    flights.end(key)
  }

  private getOrLock(): Promise<Read<Value> | Failed> {
    const { store } = this.flights.parts
    if (!this.mustReplace) return store.getOrLock(this.key, this.aheadMs)
    this.mustReplace = false
    return store.takeLocks([this.key]).then(([lock]) => lock)
  }

  private act(read: Read<Value> | Failed): Promise<void> | void {
    const { flights, key, waiters } = this
    this.isEmpty = (read.status === 'acquired' || read.status === 'wait') && !this.wasWoken && !waiters.sawValue
    switch (read.status) {
      case 'hit':
      case 'null': {
        // The client may have sent the call again to a new primary, which may have missed an invalidation.
        if (flights.unconfirmed(key)) return
        const stored = read.status === 'hit' ? read.value : null
        this.mustReplace = !flights.isReadable(key, stored)
        return this.mustReplace ? undefined : waiters.answer(stored, false)
      }
      case 'wait':
        return this.sleep(read.retryAfter)
      case 'backoff':
        return read.retryAfter <= BRIEF_BACKOFF_MS ? this.sleep(read.retryAfter) : waiters.fail(this.backoffError())
      case 'acquired':
        return this.startLoad(flights.leases.hold(key, read.token))
      case 'error':
        if (read.error.code === 'REDIS_ERROR') flights.report('read', key, read.error)
        // A background load is only for the cache, which cannot take it.
        if (flights.closedBy || !waiters.isAnyLive) return waiters.fail(read.error)
        if (flights.failedLately.has(key)) return waiters.fail(this.backoffError())
        return this.startLoad(undefined, read.error.code === 'REDIS_UNAVAILABLE')
    }
  }

  private startLoad(lease: Lease | undefined, lackedRedis = false): Promise<void> {
    const mayBeDropped = !this.load?.wasDropped
    this.load = new Load(this.flights, this.key, this.waiters, { lease, lackedRedis, mayBeDropped })
    return this.load.run()
  }

  /** Those who came too late for this process's own failed load get its error too. */
  private backoffError(): unknown {
    const message = `A load of '${this.flights.parts.settings.name}:${this.key}' has just failed, so it is backed off`
    return this.load?.loaderError ?? new BreakwaterError('LOAD_BACKOFF', message)
  }

  private async sleep(lockRunsMs: number): Promise<void> {
    // The message comes on another connection, and may have overtaken the reply.
    if (this.wasWoken) return
    const pollMs = this.flights.parts.shared.subscription.isLive ? POLL_MS.subscribed : POLL_MS.unsubscribed
    await new Promise<void>((resolve) => {
      const timer = setTimeout(resolve, Math.min(lockRunsMs, pollMs)).unref()
      this.endSleep = () => {
        clearTimeout(timer)
        resolve()
      }
    })
    this.endSleep = undefined
  }
}
