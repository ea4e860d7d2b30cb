import { formatCount as count } from '../../observe/format'
import { printable } from '../terminal'
import type { Timing } from './drive'

export interface Setup {
  server: string
  clients: number
  pipeline: number
  valueBytes: number
  workload: string
  distinctKeys: number
  rate?: number
}

export interface Result extends Timing {
  test: string
  keys: number
  keysPerSecond: number
  loads?: number
}

export interface Report {
  begin?(setup: Setup): void
  result?(result: Result): void
  end?(setup: Setup, results: Result[]): void
}

const COMPARISONS = [
  ['get-or-lock', 'get'],
  ['get-or-lock-x32', 'get'],
  ['miss-cycle', 'textbook'],
  ['set-with-jitter', 'set'],
]
const NAME_WIDTH = 28

/** At a fixed rate every test has the same throughput, so there is nothing to compare. */
function ratios({ rate }: Setup, results: Result[]) {
  return (rate ? [] : COMPARISONS).flatMap(([test, baseline]) => {
    const [ours, theirs] = [test, baseline].map((name) => results.find((result) => result.test === name))
    return ours && theirs ? { test, baseline, ratio: ours.keysPerSecond / theirs.keysPerSecond } : []
  })
}

const latencies = ({ latencyMs }: Result) => Object.values(latencyMs).map((ms) => ms.toFixed(3))
const row = (name: string, cells: string[]) => name.padEnd(NAME_WIDTH) + cells.map((cell) => cell.padStart(10)).join('')

const table: Report = {
  begin({ server, clients, pipeline, valueBytes, workload, distinctKeys, rate }) {
    const load = `${clients} clients, pipeline ${pipeline}${rate ? `, ${count(rate)} keys/s offered` : ''}`
    console.log(printable(server))
    console.log(printable(`${load}, ${valueBytes}-byte values, ${count(distinctKeys)} keys (${workload})`))
    console.log(`\n${row('test', ['keys/s', 'p50 ms', 'p95 ms', 'p99 ms', 'p99.9 ms', 'max ms'])}`)
  },
  result: (result) => console.log(row(result.test, [count(result.keysPerSecond), ...latencies(result)])),
  end(setup, results) {
    const lines = ratios(setup, results).map(
      ({ test, baseline, ratio }) => `${test}: ${ratio.toFixed(2)} times the keys/s of ${baseline}`,
    )
    for (const { test, keys, loads } of results) {
      if (loads) lines.push(`${test}: ${count(keys)} reads of a cold cache made ${count(loads)} loads`)
    }
    if (lines.length > 0) console.log(`\n${lines.join('\n')}`)
  },
}

const quiet: Report = {
  result: ({ test, keysPerSecond, latencyMs }) =>
    console.log(`${test}: ${keysPerSecond.toFixed(2)} keys per second, p50=${latencyMs.p50.toFixed(3)} msec`),
}

const csv: Report = {
  begin: () => console.log('test,keys,keys_per_second,p50_ms,p95_ms,p99_ms,p999_ms,max_ms'),
  result: (result) =>
    console.log([result.test, result.keys, result.keysPerSecond.toFixed(2), ...latencies(result)].join(',')),
}

const json: Report = {
  end: (setup, results) => console.log(JSON.stringify({ ...setup, results, ratios: ratios(setup, results) }, null, 2)),
}

export function reportFor(flags: { quiet?: boolean; csv?: boolean; json?: boolean }): Report {
  if (flags.json) return json
  if (flags.csv) return csv
  return flags.quiet ? quiet : table
}

export function progressOf(test: string, done: number, keysPerSecond: number): string {
  return row(test, [count(keysPerSecond), `${Math.min(100, Math.floor(done * 100))}%`])
}
