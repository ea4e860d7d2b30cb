import type { AsyncResource } from 'node:async_hooks'
import { performance } from 'node:perf_hooks'
import { nextTick } from 'node:process'
import Denque from 'denque'
import { BreakwaterError, hasCode } from '../errors'
import type { BreakerState } from '../observe/events'
import { pause } from '../timers'
import { Breaker } from './breaker'
import type { Budget } from './budget'
import { Slots } from './slots'

/** The most loads that one cache queues in one process. */
export const MAX_QUEUE = 100_000
const MAX_GROUP = 1000
/** A queued load holds a lock. Renewing many more than this takes so long that they lapse, so the rest wait without. */
export const MAX_LOCKED = 5000
/** A queued background load holds its key's lock, and a live get in another process may be waiting behind it. */
const BACKGROUND_PATIENCE_MS = 2000

export interface Job {
  /** No live get is waiting for it. Call `promote` when that changes. */
  readonly isBackground: boolean
  /** It can share one call of the loader with others. */
  readonly isGroupable: boolean
  /** Where its loader is called. A group's is that of its first job. */
  readonly scope: AsyncResource
  /** These two are the origin's to set. */
  isQueued: boolean
  queuedAt: number
  /** Asked as it leaves the queue. An unwanted job is dropped, and costs no permit. */
  isWanted(queuedMs: number): boolean
  /** One of these three ends it. */
  succeed(result: unknown): void
  fail(error: unknown): void
  drop(): void
}

/** Given a result for each job in order, or else the error. It must not throw. */
export type Called = (results: unknown[] | undefined, error?: unknown) => void

export interface OriginOptions<J> {
  concurrency: number
  budget: Budget | undefined
  closing: AbortSignal
  /** With a rate, the queue holds no more than can start in this time. */
  queueMs: number
  /** Calls the loader. */
  call(jobs: J[], done: Called): void
  onBreaker(state: BreakerState): void
}

/** We turned the load away, so it says nothing about the origin's health. */
export function isRefusal(error: unknown): boolean {
  return hasCode(error, 'ORIGIN_BUSY') || hasCode(error, 'BREAKER_OPEN') || hasCode(error, 'CLOSED')
}

/** The one door to a cache's origin: a bounded queue, then the fleet's rate, a bulkhead and a breaker. */
export class Origin<J extends Job> {
  readonly slots: Slots
  readonly breaker: Breaker
  queued = 0
  private readonly live = new Denque<J>()
  private readonly background = new Denque<J>()
  /** Live loads that may not ask for their locks yet. */
  private readonly line = new Denque<() => void>()
  /** Those that are asking. */
  private expected = 0
  private pumping = false

  constructor(private readonly options: OriginOptions<J>) {
    this.slots = new Slots(options.concurrency, () => this.wake())
    this.breaker = new Breaker((state) => {
      const { refusal } = this.breaker
      // Now, since they would otherwise wait for permits, and take them from the caches whose origins are well.
      if (refusal) this.refuseQueued(refusal)
      options.onBreaker(state)
      this.wake()
    })
  }

  get inLine(): number {
    return this.line.length
  }

  /** A key that asks for its lock now will be answered without a wait. */
  get isClear(): boolean {
    return this.expected + this.queued + this.line.length < MAX_GROUP && !this.options.closing.aborted
  }

  /** Call it before asking for a lock, wait if it gives a promise, and call `arrive` with the answer, whatever that is. */
  reserve(isBackground: boolean, isGroupable: boolean): Promise<void> | undefined {
    const ahead = this.expected + this.live.length + this.line.length
    const mustWait = !isBackground && (ahead >= MAX_LOCKED || this.line.length > 0)
    // One that will be refused should hear so at once.
    const capacity = mustWait ? this.capacity(isGroupable) : 0
    if (capacity > MAX_LOCKED && ahead < capacity) return new Promise((admit) => this.line.push(admit))
    this.expected++
    return undefined
  }

  arrive(): void {
    this.expected--
    this.admit()
  }

  submit(job: J): void {
    const refusal = this.refusalOf(job)
    if (refusal) {
      job.fail(refusal)
      return
    }
    job.isQueued = true
    job.queuedAt = performance.now()
    this.queued++
    ;(job.isBackground ? this.background : this.live).push(job)
    this.wake()
  }

  /** It stays in the background lane too, where it is passed over once it has left. */
  promote(job: J): void {
    if (!job.isQueued) return
    this.live.push(job)
    this.wake()
  }

  /** Call it now and then: while every slot is stuck, nothing else looks at the queue. */
  wake(): void {
    if (this.pumping || this.queued === 0) return
    this.pumping = true
    // Not at once, so that the misses of one reply are all queued and can share a call.
    nextTick(() => void this.pump())
  }

  close(): void {
    this.refuseQueued(this.options.closing.reason)
  }

  private refusalOf({ isBackground, isGroupable }: J): BreakwaterError | undefined {
    const { closing } = this.options
    if (closing.aborted) return closing.reason
    const { refusal } = this.breaker
    if (refusal) return refusal
    const ahead = (isBackground ? this.queued : this.live.length) + this.line.length
    if (ahead < this.capacity(isGroupable)) return undefined
    return new BreakwaterError('ORIGIN_BUSY', `${ahead} loads are already queued for the origin`)
  }

  private capacity(isGroupable: boolean): number {
    const { budget, queueMs } = this.options
    if (!budget || isGroupable) return MAX_QUEUE
    return Math.min(MAX_QUEUE, Math.max(this.slots.limit, (budget.share * queueMs) / 1000))
  }

  /** A group at a time, so that they share their calls to Redis and to `loadMany`. */
  private admit(): void {
    while (this.line.length > 0 && this.expected + this.live.length + MAX_GROUP <= MAX_LOCKED) {
      for (let left = Math.min(MAX_GROUP, this.line.length); left > 0; left--) {
        this.expected++
        this.line.shift()?.()
      }
    }
  }

  private refuseQueued(error: BreakwaterError): void {
    for (const lane of [this.live, this.background]) {
      for (let job = lane.shift(); job; job = lane.shift()) if (this.leave(job)) job.fail(error)
    }
    this.admit()
  }

  private async pump(): Promise<void> {
    const { budget } = this.options
    for (let lane = this.nextLane(); lane; lane = this.nextLane()) {
      const wanted = Math.min(this.room(lane), lane.peekFront()?.isGroupable ? 1 : lane.length)
      if (wanted <= 0) break
      const priority = lane === this.live ? 'live' : 'background'
      const { granted, retryAfter } = budget ? await budget.take(wanted, priority) : { granted: wanted, retryAfter: 0 }
      for (let permits = granted; permits > 0; permits--) {
        const next = this.nextLane()
        if (!next || this.room(next) <= 0) continue
        const group = this.takeGroup(next)
        group[0].scope.runInAsyncScope(this.start, this, group)
      }
      // The random part keeps one cache or process from always asking just ahead of another.
      if (granted < wanted) await pause(Math.min(Math.max(retryAfter, 4), 50) + Math.random() * 6)
    }
    this.pumping = false
  }

  private room(lane: Denque<J>): number {
    const { limit, taken } = this.slots
    // One trial load decides for all, and the rest wait here rather than on permits that would go stale. If the trial
    // gives up its slot to read through this cache, loads must go on, one at a time.
    if (this.breaker.state === 'half-open') return taken === 0 ? 1 : 0
    return (lane === this.live ? limit : Math.ceil(limit / 2)) - taken
  }

  private nextLane(): Denque<J> | undefined {
    const hasBackground = this.front(this.background) !== undefined
    const hasLive = this.front(this.live) !== undefined
    this.admit()
    return hasLive ? this.live : hasBackground ? this.background : undefined
  }

  /** The first job that is still worth running. */
  private front(lane: Denque<J>): J | undefined {
    for (let job = lane.peekFront(); job; lane.shift(), job = lane.peekFront()) {
      if (!job.isQueued) continue
      const queuedMs = performance.now() - job.queuedAt
      const isWanted = job.isWanted(queuedMs)
      if (isWanted && !(lane === this.background && queuedMs > BACKGROUND_PATIENCE_MS)) return job
      if (isWanted && !job.isBackground) continue
      this.leave(job)
      if (isWanted) job.fail(new BreakwaterError('ORIGIN_BUSY', 'A background load gave way to live ones'))
      else job.drop()
    }
    return undefined
  }

  private takeGroup(lane: Denque<J>): J[] {
    const group: J[] = []
    for (let job = lane.peekFront(); job && group.length < MAX_GROUP; job = this.front(lane)) {
      if (group.length > 0 && !job.isGroupable) break
      this.leave(job)
      group.push(job)
      if (!job.isGroupable) break
    }
    return group
  }

  private leave(job: J): boolean {
    if (!job.isQueued) return false
    job.isQueued = false
    this.queued--
    return true
  }

  /** With callbacks, since promises between these steps would be much of a miss's cost. */
  private start(group: J[]): void {
    const { slots, breaker } = this
    slots.run(breaker.state !== 'closed', (slot) => {
      const { refusal } = breaker
      const isTrial = !refusal && breaker.begin()
      const end: Called = (results, error) => {
        if (results) breaker.succeed(isTrial)
        else if (isRefusal(error) || hasCode(error, 'CODEC_ERROR')) breaker.excuse(isTrial)
        else breaker.fail(isTrial, error)
        slots.end(slot)
        for (let at = 0; at < group.length; at++) results ? group[at].succeed(results[at]) : group[at].fail(error)
      }
      if (refusal) end(undefined, refusal)
      else this.options.call(group, end)
    })
  }
}
