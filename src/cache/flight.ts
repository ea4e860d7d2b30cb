import type { Value } from '../client/connection'
import type { Stamp } from '../defences/local-tier'
import { DROPPED, isRefusal, type Job, type Ticket } from '../defences/origin'
import { BreakwaterError, hasCode } from '../errors'
import type { Read } from '../scripts/outcomes'
import type { Failed } from '../scripts/runner'
import type { Flights } from './flights'
import type { Lease } from './leases'
import type { Wanted } from './loading'
import type { Loader } from './options'
import { oversize, type Stored } from './values'

export const BACKOFF_MS = 400
/** A back-off with no more than this to run is waited out. A loader that hung has paced itself, and gets only this. */
const BRIEF_BACKOFF_MS = 100
const POLL_MS = { subscribed: 1000, unsubscribed: 50 }

/** Someone who needs a fresh value for a key. */
export interface Waiter<Id, V> {
  readonly id: Id
  /** A loader given with this one get. */
  readonly load?: Loader<Id, V>
  /** It is one of many, so `loadMany` suits it even if it is the only miss. */
  readonly isBulk: boolean
  readonly isBackground: boolean
  /** Redis may hold an old value for the key, which a newcomer could be given. */
  readonly sawValue: boolean
  readonly isSettled: boolean
  answer(stored: Stored, wasLoaded: boolean): void
  fail(error: unknown): void
}

/**
 * This process's one attempt to get a fresh value for one key: ask for the lock, then answer, wait or load, and go
 * round again for whoever is left.
 *
 * The sharing rule: a value answers only the waiters who had arrived when it was last known to be current. That is when
 * the read was sent, or the loader started, or a fill that Redis accepted was sent. One who came later may have seen a
 * write that the value lacks, and is left for the next round. Waiters are in order of arrival, so each of those moments
 * is just a count of them.
 */
export class Flight<Id, V> implements Job, Wanted<Id, V> {
  id: Id
  load: Loader<Id, V> | undefined
  isGroupable = false
  isBackground = true
  /** The key is locked and has no value, so newcomers need not look in Redis before they join. */
  isEmpty = false

  private waiters: Waiter<Id, V>[] = []
  private covered = 0
  private stamp: Stamp | undefined
  private lease: Lease | undefined
  private ticket: Ticket<this> | undefined
  private wasWoken = false
  private endSleep: (() => void) | undefined
  private mustReplace = false
  private wasDropped = false
  private lackedRedis = false
  private loaderError: unknown

  constructor(
    private readonly flights: Flights<Id, V>,
    readonly key: string,
    first: Waiter<Id, V>,
    private readonly aheadMs: number,
  ) {
    this.id = first.id
  }

  join(waiter: Waiter<Id, V>): void {
    this.waiters.push(waiter)
    if (!this.isBackground || waiter.isBackground) return
    this.isBackground = false
    if (this.ticket) this.flights.origin.promote(this.ticket)
  }

  wake(hasChanged: boolean): void {
    this.wasWoken = true
    this.isEmpty = false
    if (hasChanged && this.lease) this.lease.isLost = true
    this.endSleep?.()
  }

  async run(onEnd: () => void): Promise<void> {
    // Lets the rest of this batch's callers join first.
    await undefined
    while (this.hasWaiters()) await this.round()
    onEnd()
  }

  /** The origin asks this as the load leaves its queue. A dropped load's waiters go round again. */
  isWanted(queuedMs: number): boolean {
    const { settings, store } = this.flights.parts
    const isUnstorable = this.lease ? this.lease.isLost : true
    if (this.waiters.every(({ isSettled }) => isSettled)) return !isUnstorable && queuedMs < settings.loadTimeoutMs
    const couldGetLease = this.lease ? this.lease.isLost : this.lackedRedis && !store.isDown(this.key)
    // Only once, or a key that is invalidated all the time would never reach the front of the queue.
    return !couldGetLease || this.wasDropped
  }

  /** Called just before the value is read or loaded, or its fill is sent. */
  coverWaiters(): void {
    this.covered = this.waiters.length
    this.stamp = this.flights.parts.local?.stamp()
  }

  private hasWaiters(): boolean {
    this.waiters = this.waiters.filter(({ isSettled }) => !isSettled)
    return this.waiters.length > 0
  }

  private async round(): Promise<void> {
    const { closing } = this.flights.parts.shared
    this.wasWoken = false
    this.coverWaiters()
    if (closing.aborted) return this.fail(closing.reason)
    const read = await this.getOrLock()
    const isLocked = read.status === 'acquired' || read.status === 'wait'
    this.isEmpty = isLocked && !this.wasWoken && !this.waiters.some(({ sawValue }) => sawValue)
    switch (read.status) {
      case 'hit':
        this.mustReplace = !this.flights.isReadable(this.key, read.value)
        return this.mustReplace ? undefined : this.answer(read.value, false)
      case 'null':
        return this.answer(null, false)
      case 'wait':
        return this.sleep(read.retryAfter)
      case 'backoff':
        return read.retryAfter <= BRIEF_BACKOFF_MS ? this.sleep(read.retryAfter) : this.fail(this.backoffError())
      case 'acquired':
        return this.loadUnder(this.flights.leases.hold(this.key, read.token))
      case 'error':
        return this.loadWithoutLock(read.error)
    }
  }

  private async getOrLock(): Promise<Read<Value> | Failed> {
    const { flights, key } = this
    const { store } = flights.parts
    const unconfirmed = flights.unconfirmed(key)
    if (unconfirmed) return { status: 'error', error: unconfirmed }
    if (this.mustReplace) {
      this.mustReplace = false
      return (await store.takeLocks([key]))[0]
    }
    const read = await store.getOrLock(key, this.aheadMs)
    // The client may have sent the call again to a new primary, which may have missed an invalidation.
    const doubt = (read.status === 'hit' || read.status === 'null') && flights.unconfirmed(key)
    return doubt ? { status: 'error', error: doubt } : read
  }

  private async loadWithoutLock(reason: BreakwaterError): Promise<void> {
    this.lackedRedis = reason.code === 'REDIS_UNAVAILABLE'
    if (reason.code === 'REDIS_ERROR') this.flights.report('read', this.key, reason)
    // A background load is only for the cache, which cannot take it.
    if (this.waiters.every(({ isBackground }) => isBackground)) return this.fail(reason)
    if (this.flights.failedLately.has(this.key)) return this.fail(this.backoffError())
    return this.loadUnder(undefined)
  }

  private async loadUnder(lease: Lease | undefined): Promise<void> {
    const { flights, key } = this
    const { store, values } = flights.parts
    let outcome: { stored: Stored } | { error: unknown } | undefined
    let isUnlocked = false
    this.lease = lease
    try {
      const loaded = await this.queueLoad().finally(() => lease && flights.leases.stopRenewing(lease))
      this.wasDropped = loaded === DROPPED
      if (!this.wasDropped) {
        outcome = { stored: values.encode(loaded) }
        isUnlocked = await this.keep(outcome.stored, lease)
      }
    } catch (error) {
      outcome = { error }
    }
    this.lease = this.ticket = undefined
    this.isEmpty = false

    const backoffMs = outcome && 'error' in outcome ? this.noteFailure(outcome.error, lease) : 0
    if (lease && !isUnlocked) await store.unlock(key, lease.token, backoffMs)
    if (outcome) 'error' in outcome ? this.fail(outcome.error) : this.answer(outcome.stored, true)
  }

  private queueLoad(): Promise<unknown> {
    const { load, loadMany } = this.flights.parts.settings
    const waiter = this.waiters.find(({ isSettled }) => !isSettled) ?? this.waiters[0]
    this.id = waiter.id
    this.isGroupable = loadMany !== undefined && waiter.load === undefined
    this.load = waiter.load ?? (this.isGroupable && waiter.isBulk ? undefined : load)
    return new Promise((resolve, reject) => {
      this.ticket = { job: this, queuedAt: performance.now(), isQueued: false, resolve, reject }
      this.flights.origin.submit(this.ticket)
    })
  }

  /** Stores a loaded value wherever it may be stored. Returns whether the lock is gone. */
  private async keep(stored: Stored, lease: Lease | undefined): Promise<boolean> {
    const { flights, key, covered, stamp } = this
    const { store } = flights.parts
    const tooLarge = oversize(stored)
    if (tooLarge) flights.report('fill', key, tooLarge)
    if (tooLarge || !lease) {
      if (!tooLarge && store.isDown(key)) flights.keepLocally(key, stored, stamp, Infinity)
      return false
    }
    this.coverWaiters()
    const fill = await store.fill(key, lease.token, stored)
    // An invalidation that Redis has yet to hear of did not revoke the lock, so an accepted fill proves nothing.
    if (fill.status === 'stored' && !flights.unconfirmed(key)) flights.keepLocally(key, stored, this.stamp, fill.ttl)
    else this.covered = covered
    if (fill.status === 'refused') flights.noteRefusedFill(key)
    if (fill.status === 'error') flights.report('fill', key, fill.error)
    return fill.status !== 'error'
  }

  /** Returns how long the key should be backed off. */
  private noteFailure(error: unknown, lease: Lease | undefined): number {
    const { flights, key } = this
    if (isRefusal(error)) {
      if (!hasCode(error, 'CLOSED')) flights.parts.reporter.counters.refusals++
      this.covered = this.waiters.length
      return 0
    }
    if (this.waiters.every(({ isBackground, isSettled }) => isBackground || isSettled))
      flights.report('load', key, error)
    if (hasCode(error, 'CODEC_ERROR')) return 0
    if (hasCode(error, 'LOAD_TIMEOUT')) return BRIEF_BACKOFF_MS
    this.loaderError = error
    if (!lease) flights.failedLately.set(key, true)
    return BACKOFF_MS
  }

  private backoffError(): unknown {
    const message = `A load of '${this.flights.parts.settings.name}:${this.key}' has just failed, so the key is backed off`
    return this.loaderError ?? new BreakwaterError('LOAD_BACKOFF', message)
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

  private answer(stored: Stored, wasLoaded: boolean): void {
    for (const waiter of this.waiters.splice(0, this.covered)) waiter.answer(stored, wasLoaded)
  }

  private fail(error: unknown): void {
    for (const waiter of this.waiters.splice(0, this.covered)) waiter.fail(error)
  }
}
