import { performance } from 'node:perf_hooks'
import Denque from 'denque'

export interface Timeout {
  readonly dueAt: number
  /** Undefined once it has run or has been cancelled. */
  run: ((reason?: unknown) => void) | undefined
  isHeld: boolean
}

/** Timeouts of one length fall due in order, so one timer serves them all, at a fraction of the cost of one each. */
export class Timeouts {
  private readonly queue = new Denque<Timeout>()
  private timer: NodeJS.Timeout | undefined
  private held = 0

  constructor(readonly ms: number) {}

  add(run: (reason?: unknown) => void, startedAt = performance.now()): Timeout {
    const timeout = { dueAt: startedAt + this.ms, run, isHeld: false }
    while (this.queue.length > 0 && !this.queue.peekFront()?.run) this.queue.shift()
    this.queue.push(timeout)
    if (!this.timer) this.arm(timeout)
    return timeout
  }

  /** Keeps the process alive until this one ends. The others do not. */
  hold(timeout: Timeout): void {
    if (timeout.isHeld || !timeout.run) return
    timeout.isHeld = true
    if (this.held++ === 0) this.timer?.ref()
  }

  cancel(timeout: Timeout): void {
    if (timeout.run && timeout.isHeld && --this.held === 0) this.timer?.unref()
    timeout.run = undefined
  }

  /** Runs those that are due by then, with a reason if it is not the passing of time. */
  expire(by: number, reason?: unknown): void {
    for (let next = this.queue.peekFront(); next && (!next.run || next.dueAt <= by); next = this.queue.peekFront()) {
      const { run } = next
      this.queue.shift()
      this.cancel(next)
      run?.(reason)
    }
  }

  private arm(next: Timeout): void {
    // The immediate lets replies that arrived while the event loop was busy be read first.
    this.timer = setTimeout(() => setImmediate(this.fire), Math.max(1, next.dueAt - performance.now()))
    if (this.held === 0) this.timer.unref()
  }

  private readonly fire = (): void => {
    this.expire(performance.now() + 1)
    this.timer = undefined
    const next = this.queue.peekFront()
    if (next) this.arm(next)
  }
}
