import { performance } from 'node:perf_hooks'
import { LRUCache } from 'lru-cache'

/** How long a copy is believed after the last proof that no invalidation of it was missed. */
const TRUST_MS = 900
const REMEMBERED_CHANGES = 10_000

/** Taken before a value is asked for, to tell afterwards whether its key changed meanwhile. */
export interface Stamp {
  readonly change: number
  readonly at: number
}

interface Kept<Held> {
  readonly held: Held
  readonly readAt: number
  readonly freshUntil: number
}

export interface LocalTierOptions {
  max: number
  ttlMs: number
  subscription: { readonly heardAt: number }
  isRedisDown(key: string): boolean
}

/** Copies of entries in this process, dropped when the fleet says that they changed. */
export class LocalTier<Held> {
  // Expiry is checked here: lru-cache's own keeps a cached clock, which stands still while the event loop is blocked.
  private readonly copies: LRUCache<string, Kept<Held>>
  private readonly changes = new Map<string, number>()
  private lastChange = 0
  /** Changes up to this one are forgotten, so an older stamp proves nothing. */
  private forgotten = 0

  constructor(private readonly options: LocalTierOptions) {
    this.copies = new LRUCache({ max: options.max })
  }

  get size(): number {
    return this.copies.size
  }

  get(key: string): Held | undefined {
    const copy = this.copies.get(key)
    if (copy === undefined) return undefined
    const now = performance.now()
    const { subscription, ttlMs, isRedisDown } = this.options
    if (now < copy.freshUntil && now - Math.max(subscription.heardAt, copy.readAt) < TRUST_MS) return copy.held
    return now - copy.readAt < ttlMs && isRedisDown(key) ? copy.held : undefined
  }

  stamp(): Stamp {
    return { change: this.lastChange, at: performance.now() }
  }

  /** Refused if the key has changed since the stamp: the message may have overtaken the reply that carried the value. */
  put(key: string, held: Held, stamp: Stamp, freshForMs: number): void {
    if (stamp.change < this.forgotten || stamp.change < (this.changes.get(key) ?? 0)) return
    this.copies.set(key, { held, readAt: stamp.at, freshUntil: stamp.at + Math.min(freshForMs, this.options.ttlMs) })
  }

  drop(key: string): void {
    this.copies.delete(key)
    if (this.changes.size >= REMEMBERED_CHANGES) this.forgetChanges()
    this.changes.set(key, ++this.lastChange)
  }

  clear(): void {
    this.copies.clear()
    this.forgetChanges()
  }

  private forgetChanges(): void {
    this.changes.clear()
    this.forgotten = ++this.lastChange
  }
}
