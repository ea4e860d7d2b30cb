import type { Reply, Row } from './database'
import type { Plan } from './scenarios'

/** What one process saw of a run. */
export interface Tally {
  /** In µs, one for each request that it made. */
  latencies: number[]
  failed: number
  degraded: number
  stale: number
}

export type ToWorker =
  | { type: 'prepare'; plan: Plan; port: number; index: number }
  | { type: 'start'; at: number }
  /** Answers the oldest queries, in order. */
  | { type: 'replies'; replies: Reply[] }
  /** The row was updated, and its invalidation has been confirmed. */
  | { type: 'updated'; row: Row }

export type FromWorker =
  { type: 'ready' } | { type: 'queries'; queries: [id: number, atMs: number][] } | { type: 'done'; tally: Tally }

export const WORKER_COMMAND = 'lab-worker'

/** Milliseconds on a clock that all processes of a machine share, which `performance.now()` is not. */
export function clock(): number {
  const [seconds, nanoseconds] = process.hrtime()
  return seconds * 1000 + nanoseconds / 1e6
}
