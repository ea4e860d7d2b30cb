import { AsyncResource } from 'node:async_hooks'
import type { Loader } from './options'
import type { Content } from './values'

/** The caller's asynchronous context. A batch has only that of the get which opened it, perhaps for another tenant. */
export function currentScope(): AsyncResource {
  return new AsyncResource('redis-breakwater')
}

/** Someone who needs a fresh value for a key. */
export interface Waiter<Id, V> {
  readonly id: Id
  readonly scope: AsyncResource
  /** A loader given with this one get. */
  readonly load?: Loader<Id, V>
  /** It is one of many, so `loadMany` suits it even if it is the only miss. */
  readonly isBulk: boolean
  readonly isBackground: boolean
  /** Redis may hold an old value for the key, which a newcomer could be given. */
  readonly sawValue: boolean
  readonly isSettled: boolean
  answer(content: Content<V>, wasLoaded: boolean): void
  fail(error: unknown): void
}

const isWaiting = (waiter: { isSettled: boolean }) => !waiter.isSettled

/**
 * Those who wait for one key, and the sharing rule: a value answers only the waiters who had arrived when it was last
 * known to be current. That is when the read was sent, or the loader started, or a fill that Redis accepted was sent.
 * One who came later may have seen a write that the value lacks, and is left for the next round. Waiters are in order
 * of arrival, so each of those moments is just a count of them.
 */
export class Waiters<Id, V> {
  covered = 0
  private waiters: Waiter<Id, V>[]

  constructor(first: Waiter<Id, V>) {
    this.waiters = [first]
  }

  /** The one whose id, loader and scope a load uses. */
  get leader(): Waiter<Id, V> {
    return this.waiters.find(isWaiting) ?? this.waiters[0]
  }

  get isAnyWaiting(): boolean {
    return this.waiters.some(isWaiting)
  }

  /** A caller is waiting, and not just a refresh or a warm-up. */
  get isAnyLive(): boolean {
    return this.waiters.some((waiter) => isWaiting(waiter) && !waiter.isBackground)
  }

  get sawValue(): boolean {
    return this.waiters.some((waiter) => waiter.sawValue)
  }

  add(waiter: Waiter<Id, V>): void {
    this.waiters.push(waiter)
  }

  /** Only between rounds, since it changes the count. Returns whether any are left. */
  dropSettled(): boolean {
    if (!this.waiters.every(isWaiting)) this.waiters = this.waiters.filter(isWaiting)
    return this.waiters.length > 0
  }

  cover(): void {
    this.covered = this.waiters.length
  }

  answer(content: Content<V>, wasLoaded: boolean): void {
    for (const waiter of this.waiters.splice(0, this.covered)) waiter.answer(content, wasLoaded)
  }

  fail(error: unknown): void {
    for (const waiter of this.waiters.splice(0, this.covered)) waiter.fail(error)
  }
}
