import { performance } from 'node:perf_hooks'
import { CircuitState, SamplingBreaker } from 'cockatiel'
import { BreakwaterError } from '../errors'
import type { BreakerState } from '../observe/events'

const OPEN_MS = 1000

/**
 * Says whether an origin is too ill to be called. cockatiel judges the failures, but its policy is not used: that holds
 * every load until the trial has ended, though the trial may be waiting for one, and its promises slow each miss.
 */
export class Breaker {
  state: BreakerState = 'closed'
  private openUntil = 0
  private lastFailure: unknown
  // Twenty loads in five seconds are needed to open it: one bad key, backed off, cannot shut out the others.
  private readonly samples = new SamplingBreaker({ threshold: 0.5, duration: 5000, minimumRps: 4 })

  constructor(private readonly onChange: (state: BreakerState) => void) {}

  get refusal(): BreakwaterError | undefined {
    if (this.state !== 'open' || performance.now() >= this.openUntil) return undefined
    return new BreakwaterError('BREAKER_OPEN', 'The origin is failing, so loads are refused for now', this.lastFailure)
  }

  /** For a load that was not refused. Returns whether it is the trial, which decides for all. */
  begin(): boolean {
    if (this.state !== 'open') return false
    this.enter('half-open')
    return true
  }

  succeed(isTrial: boolean): void {
    if (isTrial) {
      this.samples.success(CircuitState.HalfOpen)
      this.enter('closed')
    } else if (this.state === 'closed') this.samples.success(CircuitState.Closed)
  }

  /** The load's end says nothing about the origin. After such a trial the old failures stand, so one more reopens it. */
  excuse(isTrial: boolean): void {
    if (isTrial) this.enter('closed')
  }

  fail(isTrial: boolean, error: unknown): void {
    this.lastFailure = error
    if (!isTrial && !(this.state === 'closed' && this.samples.failure(CircuitState.Closed))) return
    this.openUntil = performance.now() + OPEN_MS
    this.enter('open')
  }

  private enter(state: BreakerState): void {
    this.state = state
    this.onChange(state)
  }
}
