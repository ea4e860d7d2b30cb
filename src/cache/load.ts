import type { Stamp } from '../defences/local-tier'
import { DROPPED, isRefusal, type Job, type Ticket } from '../defences/origin'
import { hasCode } from '../errors'
import type { Flights } from './flights'
import type { Lease } from './leases'
import type { Wanted } from './loading'
import type { Loader } from './options'
import { oversize, type Stored } from './values'
import type { Waiters } from './waiters'

export const BACKOFF_MS = 400
/** A back-off with no more than this to run is waited out. A loader that hung has paced itself, and gets only this. */
export const BRIEF_BACKOFF_MS = 100

export interface LoadTerms {
  /** Without one, the value is for this process's waiters only. */
  lease: Lease | undefined
  /** There is no lease only because Redis was down. */
  lackedRedis: boolean
  /** False after a drop, or a key that is invalidated all the time would never reach the front of the queue. */
  mayBeDropped: boolean
}

/** One load of one key: it queues for the origin, stores its value or frees its lock, and settles its waiters. */
export class Load<Id, V> implements Job, Wanted<Id, V> {
  readonly id: Id
  readonly load: Loader<Id, V> | undefined
  readonly isGroupable: boolean
  isBackground: boolean
  wasDropped = false
  /** What the loader threw, if it did. */
  loaderError: unknown
  private ticket: Ticket<this> | undefined
  private stamp: Stamp | undefined

  constructor(
    private readonly flights: Flights<Id, V>,
    readonly key: string,
    private readonly waiters: Waiters<Id, V>,
    private readonly terms: LoadTerms,
  ) {
    const { load, loadMany } = flights.parts.settings
    const { leader } = waiters
    this.id = leader.id
    this.isBackground = !waiters.isAnyLive
    this.isGroupable = loadMany !== undefined && leader.load === undefined
    this.load = leader.load ?? (this.isGroupable && leader.isBulk ? undefined : load)
  }

  async run(): Promise<void> {
    const { flights, key, waiters } = this
    const { lease } = this.terms
    let outcome: { stored: Stored } | { error: unknown } | undefined
    let isUnlocked = false
    try {
      const loaded = await this.queue()
      if (lease) flights.leases.stopRenewing(lease)
      this.wasDropped = loaded === DROPPED
      if (!this.wasDropped) {
        outcome = { stored: flights.parts.values.encode(loaded) }
        isUnlocked = await this.keep(outcome.stored)
      }
    } catch (error) {
      outcome = { error }
    }

    const backoffMs = outcome && 'error' in outcome ? this.noteFailure(outcome.error) : 0
    if (lease && !isUnlocked) {
      flights.leases.stopRenewing(lease)
      await flights.parts.store.unlock(key, lease.token, backoffMs)
    }
    if (outcome) 'error' in outcome ? waiters.fail(outcome.error) : waiters.answer(outcome.stored, true)
  }

  /** A caller has begun to wait for it. */
  promote(): void {
    if (!this.isBackground) return
    this.isBackground = false
    if (this.ticket) this.flights.origin.promote(this.ticket)
  }

  keyChanged(): void {
    if (this.terms.lease) this.terms.lease.isLost = true
  }

  /** A dropped load's waiters go round again, for a lock that lets the next load be stored. */
  isWanted(queuedMs: number): boolean {
    const { settings, store } = this.flights.parts
    const { lease, lackedRedis, mayBeDropped } = this.terms
    if (!this.waiters.isAnyWaiting) return lease?.isLost === false && queuedMs < settings.loadTimeoutMs
    const couldGetLease = lease ? lease.isLost : lackedRedis && !store.isDown(this.key)
    return !(couldGetLease && mayBeDropped)
  }

  /** Called just before the loader starts, and again just before the fill is sent. */
  markCurrent(): void {
    this.waiters.cover()
    this.stamp = this.flights.parts.local?.stamp()
  }

  private queue(): Promise<unknown> {
    return new Promise((resolve, reject) => {
      this.ticket = { job: this, queuedAt: performance.now(), isQueued: false, resolve, reject }
      this.flights.origin.submit(this.ticket)
    })
  }

  /** Stores a loaded value wherever it may be stored. Returns whether the lock is gone. */
  private async keep(stored: Stored): Promise<boolean> {
    const { flights, key, waiters } = this
    const { store } = flights.parts
    const { lease } = this.terms
    const tooLarge = oversize(stored)
    if (tooLarge) flights.report('fill', key, tooLarge)
    else if (!lease && store.isDown(key)) flights.keepLocally(key, stored, this.stamp, Infinity)
    if (tooLarge || !lease) return false

    const coveredByLoad = waiters.covered
    this.markCurrent()
    const fill = await store.fill(key, lease.token, stored)
    // An invalidation that Redis has yet to hear of did not revoke the lock, so an accepted fill proves nothing.
    if (fill.status === 'stored' && !flights.unconfirmed(key)) flights.keepLocally(key, stored, this.stamp, fill.ttl)
    else waiters.covered = coveredByLoad
    if (fill.status === 'refused') flights.noteRefusedFill(key)
    if (fill.status === 'error') flights.report('fill', key, fill.error)
    return fill.status !== 'error'
  }

  /** Returns how long the key should be backed off. */
  private noteFailure(error: unknown): number {
    const { flights, key, waiters } = this
    if (isRefusal(error)) {
      if (!hasCode(error, 'CLOSED')) flights.parts.reporter.counters.refusals++
      waiters.cover()
      return 0
    }
    if (!waiters.isAnyLive) flights.report('load', key, error)
    if (hasCode(error, 'CODEC_ERROR')) return 0
    if (hasCode(error, 'LOAD_TIMEOUT')) return BRIEF_BACKOFF_MS
    this.loaderError = error
    if (!this.terms.lease) flights.failedLately.set(key, true)
    return BACKOFF_MS
  }
}
