// The command line's `drive` costs more per call than a local hit, which would flatter the slow and overload whoever
// is near its top rate. These two loops do nothing that they can leave out.
import { setImmediate as turn } from 'node:timers/promises'
import { build } from 'hdr-histogram-js'

/** `send` starts a call, and `check` is given its answer. */
export interface Calls<Request = unknown, Answer = unknown> {
  next(): Request
  send(request: Request, caller: number): Answer | Promise<Answer>
  check(answer: Answer, request: Request): unknown
}

/** In milliseconds. */
export interface Latency {
  p50: number
  p99: number
  p999: number
}

const CLOCK_EVERY = 16
const MAX_IN_FLIGHT = 1024

/** Each caller calls again as soon as it is answered. */
export async function closedLoop({ next, send, check }: Calls, callers: number, seconds: number) {
  const start = performance.now()
  let calls = 0
  let isOver = false
  async function work(caller: number) {
    while (!isOver) {
      const request = next()
      check(await send(request, caller), request)
      // Not a timer: local hits never let one run.
      if (++calls % CLOCK_EVERY === 0 && performance.now() - start >= seconds * 1000) isOver = true
    }
  }
  await Promise.all(Array.from({ length: callers }, (_, caller) => work(caller)))
  return { calls, seconds: (performance.now() - start) / 1000 }
}

/** Calls arrive on a fixed schedule, and each is timed from when it was due, so falling behind shows as latency. */
export async function openLoop({ next, send, check }: Calls, rate: number, seconds: number): Promise<Latency> {
  const micros = build({ numberOfSignificantValueDigits: 3 })
  const total = Math.ceil(rate * seconds)
  const failures: unknown[] = []
  const start = performance.now()
  async function call(due: number) {
    try {
      const request = next()
      check(await send(request, 0), request)
      micros.recordValue(Math.round((performance.now() - due) * 1000))
    } catch (error) {
      failures.push(error)
    }
  }
  for (let sent = 0; micros.totalCount < total; await turn()) {
    if (failures.length > 0) throw failures[0]
    const arrived = Math.floor(((performance.now() - start) * rate) / 1000) + 1
    const sendable = Math.min(total, arrived, micros.totalCount + MAX_IN_FLIGHT)
    while (sent < sendable) void call(start + (sent++ * 1000) / rate)
  }
  const at = (percentile: number) => micros.getValueAtPercentile(percentile) / 1000
  return { p50: at(50), p99: at(99), p999: at(99.9) }
}
