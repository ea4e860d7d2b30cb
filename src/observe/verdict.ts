import { type Activity, average, missRate } from './activity'
import { formatCount as count, formatShare as share } from './format'

/** Gravest first. */
export const KINDS = ['outage', 'avalanche', 'breakdown', 'penetration', 'capacity', 'calm', 'idle'] as const
export type Kind = (typeof KINDS)[number]

export interface Verdict {
  kind: Kind
  evidence: string
  remedy?: string
}

export const REMEDIES: Partial<Record<Kind, string>> = {
  outage: 'origin.maxPerSecond keeps the origin standing without Redis; local and fallback keep answers coming.',
  avalanche: 'Cap loads with origin.maxPerSecond. Widen jitter, set staleWhileRevalidate, and warm before a deploy.',
  breakdown: 'Set staleWhileRevalidate or refreshAhead, or keepWarm the key, so that nobody waits for it.',
  penetration: 'Reject impossible ids with validate, and add a Bloom filter: null markers stop only ids that repeat.',
  capacity: 'This is no storm. Give the origin more capacity, or raise the hit rate with a longer ttl.',
}

export const RECENT_SECONDS = 3
/** Fewer misses than this, a second or as a share of gets, trouble no origin and show no pattern. */
const LEAST_MISSES = 10
const LEAST_MISS_RATE = 0.05
/** Stands in for the usual miss rate while there is no history. */
const ASSUMED_MISS_RATE = 0.1
const GROWTH = 1.5

/** Judges the last few of one cache's seconds against those before them. */
export function verdict(seconds: Activity[]): Verdict {
  const now = average(seconds.slice(-RECENT_SECONDS))
  const before = seconds.slice(0, -RECENT_SECONDS).filter(({ gets }) => gets > 0)
  if (now.gets === 0) return { kind: 'idle', evidence: 'No gets are being reported.' }
  const [kind, evidence] = storm(now, before) ?? growth(now, before) ?? calm(now)
  return { kind, evidence, remedy: REMEDIES[kind] }
}

function quantile(values: number[], at: number): number | undefined {
  return values.sort((a, b) => a - b)[Math.floor(values.length * at)]
}

function storm(now: Activity, before: Activity[]): [Kind, string] | undefined {
  if (now.misses < LEAST_MISSES || missRate(now) < LEAST_MISS_RATE) return undefined
  const loads = `${count(now.loads)} loads a second`

  // Misses are judged rather than loads, since a lock turns a pile of loads into a pile of waiters.
  const [key, lead] = [...now.leads].sort((a, b) => b[1] - a[1])[0] ?? ['', 0]
  if (lead > now.misses / 3) {
    return ['breakdown', `${count(lead)} or more of ${count(now.misses)} misses a second are for '${key}'; ${loads}.`]
  }
  if (now.loadedNulls > now.loadedRows) {
    const empty = now.loadedNulls / (now.loadedNulls + now.loadedRows)
    return ['penetration', `${share(empty)} of ${loads} find no row.`]
  }
  // The lower quartile, so that a storm does not soon pass for the usual.
  const seen = quantile(before.map(missRate), 0.25)
  // A new cache's first second or two are part of its cold start.
  const usual = before.length < RECENT_SECONDS && Number(seen) > ASSUMED_MISS_RATE ? undefined : seen
  const expected = usual ?? ASSUMED_MISS_RATE
  if (missRate(now) < expected + Math.min(expected, 0.2) && now.refusals < LEAST_MISSES) return undefined
  const against = usual === undefined ? '' : ` (usually ${share(usual)})`
  return ['avalanche', `${share(missRate(now))} of gets miss${against}, on many keys that exist; ${loads}.`]
}

function growth(now: Activity, before: Activity[]): [Kind, string] | undefined {
  if (before.length < RECENT_SECONDS || now.loads < LEAST_MISSES) return undefined
  const [gets, loads] = (['gets', 'loads'] as const).map((name) => {
    const history = before.map((second) => second[name])
    return quantile(history, 0.5) ?? 0
  })
  if (now.gets < gets * GROWTH || now.loads < loads * GROWTH) return undefined
  const rise = `Gets rose from ${count(gets)} to ${count(now.gets)} a second, and loads from ${count(loads)}`
  return ['capacity', `${rise} to ${count(now.loads)}, at a hit rate of ${share(1 - missRate(now))}.`]
}

function calm(now: Activity): [Kind, string] {
  const traffic = `${count(now.gets)} gets and ${count(now.loads)} loads a second`
  const filtered = now.filtered >= 1 ? ` ${count(now.filtered)} absent ids a second are filtered out.` : ''
  return ['calm', `${traffic}, at a hit rate of ${share(1 - missRate(now))}.${filtered}`]
}
