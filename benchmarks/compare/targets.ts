import { OURS } from './contenders'
import { type Cell, fastestLibrary, type Results, typical, typicalLatency } from './results'
import { hitsName, SIZES } from './workloads'

export interface Verdict {
  what: string
  against: string
  bound: 'at least' | 'at most'
  target: number
  unit: '×' | ' B'
  /** NaN if a figure that it needs has not been measured. */
  value: number
}

const HEADLINE = hitsName('273 B', 64)

export function verdicts({ workloads }: Results): Verdict[] {
  const figure = (workload: string, contender: string, read: (cell: Cell) => number | undefined) => {
    const cell = workloads[workload]?.[contender]
    return (cell && read(cell)) ?? Number.NaN
  }
  const rate = (workload: string, contender = OURS) => figure(workload, contender, (cell) => typical(cell, 'perSecond'))
  const rivalOn = (workload: string) => fastestLibrary(workloads[workload] ?? {}) ?? 'the fastest library'

  function faster(workload: string, target: number, against = rivalOn(workload)): Verdict {
    const value = rate(workload) / rate(workload, against)
    return { what: workload, against, bound: 'at least', target, unit: '×', value }
  }

  function half(what: string, against: string, read: (cell: Cell) => number): Verdict {
    const value = figure(HEADLINE, OURS, read) / figure(HEADLINE, against, read)
    return { what, against, bound: 'at most', target: 0.5, unit: '×', value }
  }

  function bytes(workload: string): Verdict {
    const memory = (contender: string) => figure(workload, contender, (cell) => cell.bytes?.memory)
    const value = memory(OURS) - memory('GET/SET')
    const what = `extra bytes per entry: ${workload.split(', ')[1]}`
    return { what, against: 'GET/SET', bound: 'at most', target: 64, unit: ' B', value }
  }

  /** The time for ten times the work: a get by each caller, of each key, or of each id of a batch. */
  function scaling(what: string, small: string, large: string): Verdict {
    const value = (10 * rate(`scaling: ${small}`)) / rate(`scaling: ${large}`)
    return { what: `cost of ten times the ${what}`, against: 'itself', bound: 'at most', target: 10, unit: '×', value }
  }

  // After a partial run, two latencies may have been taken at different rates.
  const ourRate = figure(HEADLINE, OURS, (cell) => cell.paced?.rate)
  const p99 = (cell: Cell) => (cell.paced?.rate === ourRate ? typicalLatency(cell, 'p99') : Number.NaN)

  return [
    faster(HEADLINE, 2.5),
    faster(hitsName('273 B', 256), 4),
    faster(hitsName('273 B', 256), 0.75, 'MGET limit'),
    faster(hitsName('4 KB', 64), 2),
    faster(hitsName('64 KB', 64), 0.95),
    ...(Object.keys(SIZES) as (keyof typeof SIZES)[]).map((size) => faster(hitsName(size, 1), 0.95)),
    faster('cold misses', 1.5),
    faster('invalidate', 2),
    half("p99 at 80% of that library's top rate", rivalOn(HEADLINE), p99),
    faster('local hits', 1, 'layered-loader'),
    half('Redis CPU per hit', 'unpipelined GET', (cell) => typical(cell, 'redisMicros')),
    faster('Cluster hits', 1),
    ...[HEADLINE, hitsName('273 B', 64, true), hitsName('4 KB', 64)].map(bytes),
    scaling('keys', 'base', '100,000 keys'),
    scaling('callers', 'base', '640 callers'),
    scaling('batch size', 'batches of 100', 'batches of 1,000'),
  ]
}

export function outcomeOf({ bound, target, value }: Verdict): string {
  if (Number.isNaN(value)) return 'not measured'
  const margin = (bound === 'at least' ? value - target : target - value) / target
  const percent = `${Math.abs(margin * 100).toFixed(1)}%`
  return margin >= 0 ? `met, ${percent} to spare` : `missed by ${percent}`
}
