import { Counters, MissLeader } from './counters'
import type { BloomState } from './events'

/** What one cache did in one process over `ms`. It is stored as JSON in the stream that `statsKey` names. */
export interface Report {
  process: string
  cache: string
  ms: number
  /** Those that are 0 are left out. */
  counts: Partial<Counters>
  missLeader: { key: string; lead: number }
  /** An expired filter leaves no key, so this is the only sign in Redis that there should be one. */
  bloom?: BloomState
}

const LONGEST_KEY = 200

export function statsKey(prefix: string): string {
  return `${prefix}:stats`
}

/** Turns running totals into what has happened since the last report. */
export class Reporter {
  readonly counters = new Counters()
  missLeader = new MissLeader()
  private reported = new Counters()
  private reportedAt = performance.now()

  constructor(
    private readonly process: string,
    private readonly cache: string,
  ) {}

  /** Undefined if nothing has happened: an idle process stays silent. */
  next(bloom?: BloomState): Report | undefined {
    const { process, cache, counters, missLeader, reported, reportedAt } = this
    this.reported = { ...counters }
    this.reportedAt = performance.now()
    this.missLeader = new MissLeader()
    const changes = (Object.keys(counters) as (keyof Counters)[])
      .map((name) => [name, Math.round(counters[name] - reported[name])])
      .filter(([, change]) => change !== 0)
    if (changes.length === 0) return undefined
    return {
      process,
      cache,
      ms: Math.round(this.reportedAt - reportedAt),
      counts: Object.fromEntries(changes),
      missLeader: { key: missLeader.key.slice(0, LONGEST_KEY), lead: missLeader.lead },
      bloom,
    }
  }
}
