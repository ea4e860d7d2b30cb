const NEEDS_LOCK = { needs: 'lock' } as const

/** Those that need the lock exist only in the read-through cache, which always takes it. */
export const DEFENCES = [
  { name: 'null-markers', about: 'remember that an id has no row' },
  { name: 'bloom', about: 'turn away ids that the database does not have' },
  { name: 'jitter', about: 'add up to a tenth to each TTL, at random' },
  { name: 'lock', about: 'one load for each key, which an update revokes' },
  { name: 'stale-while-revalidate', about: 'answer with the expired value while it is refreshed', ...NEEDS_LOCK },
  { name: 'budget', about: "cap the fleet's loads a second", ...NEEDS_LOCK },
  { name: 'local', about: 'keep copies in each process', ...NEEDS_LOCK },
  { name: 'warm', about: 'load the most popular tenth of the keys ahead', ...NEEDS_LOCK },
  { name: 'fallback', about: 'give a placeholder rather than an error' },
] as const

export type Defence = (typeof DEFENCES)[number]['name']

export const SCENARIOS = {
  penetration: ['null-markers', 'bloom'],
  breakdown: ['lock', 'stale-while-revalidate'],
  avalanche: ['jitter', 'lock', 'budget'],
  outage: ['lock', 'budget', 'local', 'fallback'],
  'cold-start': ['lock', 'budget', 'warm', 'fallback'],
  'stale-write': ['lock'],
} satisfies Record<string, Defence[]>

export type Scenario = keyof typeof SCENARIOS
export const SCENARIO_NAMES = Object.keys(SCENARIOS) as Scenario[]

function pick<Name extends string>(what: string, list: string, known: Name[]): Name[] {
  const names = list === 'all' ? known : list.split(',').map((name) => name.trim())
  const unknown = names.find((name) => !known.includes(name as Name))
  if (unknown === undefined) return known.filter((name) => names.includes(name))
  throw new Error(`there is no ${what} '${unknown}'; choose from ${known.join(', ')}, or all`)
}

export const parseScenarios = (list: string) => pick('scenario', list, SCENARIO_NAMES)

/** The defences named, with those that they cannot do without. */
export function parseDefences(list: string): Defence[] {
  const known = DEFENCES.map(({ name }) => name)
  const named = list === 'none' ? [] : pick('defence', list, known)
  const needed = DEFENCES.flatMap((each) => (named.includes(each.name) && 'needs' in each ? each.needs : []))
  return known.filter((name) => [...named, ...needed].includes(name))
}

export type Setting = ReturnType<typeof settingOf>

/** Everything scales with the rate, so a slower machine can run the same storms in miniature. */
export function settingOf({ rate, duration, processes }: { rate: number; duration: number; processes: number }) {
  return {
    rate,
    processes,
    durationMs: duration,
    stormAtMs: Math.round(duration / 3),
    capacity: Math.round(rate * 0.2),
    budget: Math.round(rate * 0.18),
    keys: rate * 2,
    /** More rows than the requests for rarely read ones can use up. */
    rows: rate * 2 + Math.ceil((rate * duration) / 20_000) + 100 * processes,
  }
}

export interface Plan extends Setting {
  scenario: Scenario
  defences: Defence[]
}

export const MISS_SHARE = 0.01
export const HOT_SHARE = 0.8
export const ABSENT_SHARE = 0.3
export const REBUILD_MS = 500
export const CONTESTED = { rows: 20, updatesPerSecond: 50, loadMs: 200 }

// Ids: the hot key, then the popular keys, which start in the cache, then rarely read rows, then ids with no row.
export const HOT_ID = 0
const REPEATED_IDS = 1e8
const RANDOM_IDS = 2e8

export type IdKind = 'hot' | 'popular' | 'rare' | 'repeatedAbsent' | 'randomAbsent'

export function kindOf(id: number, { keys }: Setting): IdKind {
  if (id >= REPEATED_IDS) return id >= RANDOM_IDS ? 'randomAbsent' : 'repeatedAbsent'
  return id === HOT_ID ? 'hot' : id <= keys ? 'popular' : 'rare'
}

export const randomBelow = (limit: number) => Math.floor(Math.random() * limit)

/** Draws the ids that one process is asked for. */
export function trafficOf({ scenario, keys, processes }: Plan, process: number): (isStorm: boolean) => number {
  let rare = keys + 1 + process - processes
  return (isStorm) => {
    const draw = Math.random()
    if (draw >= 1 - MISS_SHARE) {
      rare += processes
      return rare
    }
    if (scenario === 'breakdown' && draw < HOT_SHARE) return HOT_ID
    if (scenario === 'penetration' && isStorm && draw < ABSENT_SHARE) {
      return draw < ABSENT_SHARE / 2 ? REPEATED_IDS + randomBelow(keys / 200) : RANDOM_IDS + randomBelow(1e12)
    }
    // The most popular tenth of the keys gets a little over half of these reads.
    return 1 + Math.floor(keys * Math.random() ** 4)
  }
}
