import Denque from 'denque'
import { BreakwaterError } from '../errors'
import { pause } from '../timers'

/** Past this many keys it is cheaper to stop using the whole cache and to clear it on recovery. */
export const MAX_PENDING = 100_000
/** Longer than a failover takes at Sentinel's and Cluster's default settings. */
const RECENT_MS = 60_000
const RETRY_MS = { first: 50, longest: 1000 }

export interface Deleter {
  /** Returns the keys that Redis did not confirm. */
  invalidate(keys: string[]): Promise<ReadonlyMap<string, unknown>>
  clear(): Promise<void>
  isDown(key: string): boolean
}

/**
 * The invalidations that Redis may not have: those it did not confirm and, after a failover, the recent ones that it
 * did. They are retried until it does, and their keys are not served from Redis meanwhile.
 */
export class Unconfirmed {
  /** Each doubt has a number, so that a retry settles only those that arose before it was sent. */
  private readonly keys = new Map<string, number>()
  private everything = 0
  private doubts = 0
  private readonly recent = new Denque<{ at: number; keys: string[] }>()
  private recentKeys = 0
  private clearedAt: number | undefined
  private isRepeatedClear = false
  private retrying = false
  private readonly reason = new BreakwaterError('INVALIDATION_UNCONFIRMED', 'An invalidation of this key is pending')

  constructor(
    private readonly deleter: Deleter,
    private readonly closing: AbortSignal,
  ) {}

  get size(): number {
    return this.keys.size
  }

  get isEverything(): boolean {
    return this.everything > 0
  }

  /** What is still in doubt; `*` stands for the whole cache. */
  list(): string[] {
    return this.isEverything ? ['*'] : [...this.keys.keys()]
  }

  reasonFor(key: string): BreakwaterError | undefined {
    return this.everything > 0 || (this.keys.size > 0 && this.keys.has(key)) ? this.reason : undefined
  }

  add(keys: Iterable<string>): void {
    for (const key of keys) this.keys.set(key, ++this.doubts)
    if (this.keys.size > MAX_PENDING) this.addEverything()
    void this.retryUntilConfirmed()
  }

  addEverything(isRepeat = false): void {
    this.isRepeatedClear = isRepeat && (this.isRepeatedClear || !this.isEverything)
    this.everything = ++this.doubts
    this.keys.clear()
    void this.retryUntilConfirmed()
  }

  noteConfirmed(keys: string[]): void {
    this.recent.push({ at: performance.now(), keys: keys.slice(-MAX_PENDING) })
    this.recentKeys += Math.min(keys.length, MAX_PENDING)
    while (this.recentKeys > MAX_PENDING) this.forgetOldest()
  }

  noteCleared(): void {
    this.clearedAt = performance.now()
  }

  /** Call it only while Redis is answering, so that a long outage does not age out what came just before it. */
  forgetOld(): void {
    const horizon = performance.now() - RECENT_MS
    while ((this.recent.peekFront()?.at ?? Infinity) < horizon) this.forgetOldest()
    if ((this.clearedAt ?? Infinity) < horizon) this.clearedAt = undefined
  }

  /** The new primary may have missed the last writes of the old one. */
  doubtRecent(): void {
    if (this.clearedAt !== undefined) this.addEverything(true)
    // Repeats do not count toward the cap: a busy writer would otherwise clear its cache at every reconnection.
    for (const { keys } of this.recent.toArray()) for (const key of keys) this.keys.set(key, ++this.doubts)
    void this.retryUntilConfirmed()
  }

  async retry(): Promise<void> {
    const sentAfter = this.doubts
    if (this.isEverything) {
      const cleared = await this.deleter.clear().then(
        () => true,
        () => false,
      )
      if (!cleared) return
      if (!this.isRepeatedClear) this.noteCleared()
      if (this.everything <= sentAfter) this.everything = 0
    }
    const keys = [...this.keys.keys()].filter((key) => !this.deleter.isDown(key))
    if (keys.length === 0) return
    const failed = await this.deleter.invalidate(keys)
    for (const key of keys) if (!failed.has(key) && (this.keys.get(key) ?? 0) <= sentAfter) this.keys.delete(key)
  }

  private async retryUntilConfirmed(): Promise<void> {
    if (this.retrying) return
    this.retrying = true
    for (let waitMs = 0; this.isEverything || this.keys.size > 0; ) {
      await pause(waitMs)
      if (this.closing.aborted) break
      await this.retry()
      // While Redis is down a retry sends nothing, so it may come often.
      const isDown = this.deleter.isDown(this.keys.keys().next().value ?? '')
      waitMs = isDown ? RETRY_MS.first * 2 : Math.min(RETRY_MS.longest, waitMs * 2 + RETRY_MS.first)
    }
    this.retrying = false
  }

  private forgetOldest(): void {
    this.recentKeys -= this.recent.shift()?.keys.length ?? 0
  }
}
