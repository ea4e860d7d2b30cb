import { LRUCache } from 'lru-cache'
import { renewed } from '../churn'
import type { Stamp } from '../defences/local-tier'
import { Origin } from '../defences/origin'
import type { BreakwaterError } from '../errors'
import type { EventMap } from '../observe/events'
import { Flight } from './flight'
import { Leases } from './leases'
import { BACKOFF_MS, type Load } from './load'
import { Loading } from './loading'
import type { Parts } from './shared'
import type { Copy, Stored } from './values'
import type { Waiter } from './waiters'

/** A cache's flights, at most one for each key, and what they have in common. */
export class Flights<Id, V> {
  readonly origin: Origin<Load<Id, V>>
  readonly leases: Leases
  /** The back-off of keys that were loaded without a lock, and so have none in Redis. */
  readonly failedLately = new LRUCache<string, true>({ max: 1000, ttl: BACKOFF_MS })
  closedBy: BreakwaterError | undefined
  private byKey = new Map<string, Flight<Id, V>>()
  private readonly loading: Loading<Id, V>
  private onIdle: (() => void) | undefined

  constructor(
    readonly parts: Parts<Id, V>,
    /** The reason, if this key's entry in Redis may be one that this process has invalidated. */
    readonly unconfirmed: (key: string) => BreakwaterError | undefined,
  ) {
    const { shared, settings, store } = parts
    this.loading = new Loading(parts)
    this.leases = new Leases(store, settings.lockTtlMs, (error) => this.report('renew', undefined, error))
    this.origin = new Origin({
      concurrency: shared.concurrency,
      budget: shared.budget,
      queueMs: settings.loadTimeoutMs,
      call: (loads) => {
        for (const load of loads) load.markCurrent()
        return this.loading.call(loads)
      },
      onBreaker: (state) => shared.events.emit.breaker?.({ cache: settings.name, state }),
    })
  }

  get(key: string): Flight<Id, V> | undefined {
    return this.byKey.size === 0 ? undefined : this.byKey.get(key)
  }

  /** With `aheadMs`, a value that has no more freshness left than that is loaded again. */
  join(key: string, waiter: Waiter<Id, V>, aheadMs = 0): void {
    const flight = this.byKey.get(key)
    if (flight) flight.join(waiter)
    else {
      const started = new Flight(this, key, waiter, aheadMs)
      this.byKey = renewed(this.byKey)
      this.byKey.set(key, started)
      void started.run()
    }
  }

  end(key: string): void {
    this.byKey.delete(key)
    if (this.byKey.size === 0) this.onIdle?.()
  }

  wakeAll(hasChanged: boolean): void {
    for (const flight of this.byKey.values()) flight.wake(hasChanged)
  }

  /** Resolves once every flight has ended and has given up its lock. */
  async close(reason: BreakwaterError): Promise<void> {
    this.closedBy = reason
    this.origin.close(reason)
    this.loading.abortAll(reason)
    this.wakeAll(false)
    if (this.byKey.size === 0) return
    await new Promise<void>((resolve) => {
      this.onIdle = resolve
    })
  }

  isReadable(key: string, stored: Stored): boolean {
    try {
      this.parts.values.decode(stored)
      return true
    } catch (error) {
      this.report('decode', key, error)
      return false
    }
  }

  keepLocally(key: string, stored: Stored, stamp: Stamp | undefined, freshForMs: number): Copy<V> | undefined {
    const { local, values, settings } = this.parts
    if (!local || !stamp) return undefined
    const copy = values.share(stored)
    // A copy ends where refreshAhead begins, so that a key which is only read locally still gets refreshed.
    local.put(key, copy, stamp, stored === null ? freshForMs : freshForMs - settings.aheadMs)
    return copy
  }

  noteRefusedFill(key: string): void {
    const { shared, settings, reporter } = this.parts
    reporter.counters.refusedFills++
    shared.events.emit.refusedFill?.({ cache: settings.name, key })
  }

  report(during: EventMap['error']['during'], key: string | undefined, error: unknown): void {
    this.parts.shared.events.emit.error?.({ cache: this.parts.settings.name, key, during, error })
  }
}
