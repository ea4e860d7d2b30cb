import { setTimeout as sleep, setImmediate as turn } from 'node:timers/promises'
import { build } from 'hdr-histogram-js'

export interface Pace {
  /** The run ends at whichever of these two comes first. */
  calls: number
  durationMs: number
  /** Calls a second. Without it, each lane calls again as soon as it is answered. */
  rate?: number
  signal: AbortSignal
  onProgress?(calls: number, elapsedMs: number): void
}

export interface Timing {
  calls: number
  seconds: number
  latencyMs: { p50: number; p95: number; p99: number; p999: number; max: number }
}

/** Timers are a millisecond coarse, which would show as latency, so the last stretch is spent turning the loop. */
async function until(moment: number, signal: AbortSignal): Promise<void> {
  for (let left = moment - performance.now(); left > 0 && !signal.aborted; left = moment - performance.now()) {
    await (left > 3 ? sleep(Math.min(left - 2, 100)) : turn())
  }
}

/** Keeps one call in flight on each lane. It returns, or throws, only when none is left in flight. */
export async function drive(lanes: (() => Promise<unknown>)[], pace: Pace): Promise<Timing> {
  const failure = new AbortController()
  const signal = AbortSignal.any([pace.signal, failure.signal])
  const histogram = build({ numberOfSignificantValueDigits: 3 })
  const start = performance.now()
  const deadline = start + pace.durationMs
  let issued = 0
  let schedule = Promise.resolve()

  async function work(call: () => Promise<unknown>) {
    while (issued < pace.calls) {
      const now = performance.now()
      // Counting from the scheduled moment charges a slow server for the calls that it kept from being sent.
      const due = pace.rate ? start + (issued * 1000) / pace.rate : now
      if (issued++ > 0 && Math.max(due, now) >= deadline) return
      if (due > now) {
        schedule = schedule.then(() => until(due, signal))
        await schedule
      }
      if (signal.aborted) return
      await call()
      histogram.recordValue(Math.round((performance.now() - due) * 1000))
    }
  }

  const progress = setInterval(() => pace.onProgress?.(histogram.totalCount, performance.now() - start), 250)
  await Promise.all(lanes.map((call) => work(call).catch((error) => failure.abort(error))))
  clearInterval(progress)
  // The last call's turn lasts until the next would have been due.
  if (pace.rate) await until(start + (histogram.totalCount * 1000) / pace.rate, signal)
  signal.throwIfAborted()

  const at = (percentile: number) => histogram.getValueAtPercentile(percentile) / 1000
  return {
    calls: histogram.totalCount,
    seconds: (performance.now() - start) / 1000,
    latencyMs: { p50: at(50), p95: at(95), p99: at(99), p999: at(99.9), max: at(100) },
  }
}
