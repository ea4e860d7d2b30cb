import { readdirSync } from 'node:fs'
import { join } from 'node:path'

export interface Workload {
  name: string
  /** `hit` and `local` find every key, `miss` none, and `mix` also writes. `start` times a new process's first get. */
  kind: 'hit' | 'local' | 'miss' | 'invalidate' | 'mix' | 'http' | 'start'
  link: 'standalone' | 'cluster' | 'delayed'
  processes: number
  /** In each process. */
  callers: number
  /** Ids in each call. */
  batch: number
  keys: number
  valueBytes: number
  dates: boolean
  keyBytes?: number
  zipf?: number
  trace?: string
  /** Of every 100 calls in a mix. The rest are gets. */
  sets?: number
  deletes?: number
  /** Also measure latency at a fixed arrival rate. */
  paced?: boolean
  /** Also measure an entry's size in Redis. */
  sized?: boolean
  /** Also run the typed functions, node-redis and every baseline. */
  everyone?: boolean
  /** Only redis-breakwater and the MGET limit run it. Such workloads are compared with each other. */
  alone?: boolean
}

export const SIZES = { '100 B': 100, '273 B': 273, '4 KB': 4096, '64 KB': 65_536 }

function workload(name: string, differences: Partial<Workload> = {}): Workload {
  const usual = { processes: 1, callers: 64, batch: 1, keys: 10_000, valueBytes: 273, dates: false }
  return { name, kind: 'hit', link: 'standalone', ...usual, ...differences }
}

export function hitsName(size: keyof typeof SIZES, callers: number, dates = false): string {
  return `hits, ${size}${dates ? ' with dates' : ''}, ${callers} caller${callers > 1 ? 's' : ''}`
}

function hits(size: keyof typeof SIZES, callers: number, more: Partial<Workload> = {}): Workload {
  const valueBytes = SIZES[size]
  const keys = Math.min(10_000, Math.max(1000, 2 ** 24 / valueBytes))
  return workload(hitsName(size, callers, more.dates), { valueBytes, keys, callers, ...more })
}

/** The shapes are from Twitter's published statistics (twitter/cache-trace, March 2020). */
function twitter(cluster: number, shape: Partial<Workload>): Workload {
  return workload(`Twitter cluster ${cluster}`, { kind: 'mix', ...shape })
}

function traces(folder: string): Workload[] {
  const suffix = /\.txt(\.gz)?$/
  const files = readdirSync(folder).filter((file) => suffix.test(file))
  if (files.length === 0) throw new Error(`${folder} holds no .txt or .txt.gz trace`)
  return files.map((file) => workload(`trace ${file.replace(suffix, '')}`, { trace: join(folder, file) }))
}

/** Workloads that read the same entries are neighbours, so that Redis is filled once for them all. */
export function allWorkloads(traceFolder?: string): Workload[] {
  return [
    hits('273 B', 64, { paced: true, sized: true, everyone: true }),
    hits('273 B', 256),
    hits('273 B', 16),
    hits('273 B', 1),
    workload('getMany of 100', { callers: 4, batch: 100 }),
    workload('four processes', { processes: 4, callers: 16 }),
    workload('1 ms of delay', { link: 'delayed', paced: true }),
    workload('HTTP server', { kind: 'http' }),
    workload('local hits', { kind: 'local', keys: 1000 }),
    hits('273 B', 64, { dates: true, sized: true }),
    hits('100 B', 64),
    hits('100 B', 1),
    hits('4 KB', 64, { paced: true, sized: true }),
    hits('4 KB', 1),
    hits('4 KB', 64, { dates: true }),
    hits('64 KB', 64),
    hits('64 KB', 1),
    workload('Cluster hits', { link: 'cluster', paced: true }),
    ...(traceFolder ? traces(traceFolder) : []),
    workload('scaling: base', { alone: true }),
    workload('scaling: 640 callers', { alone: true, callers: 640 }),
    workload('scaling: batches of 100', { alone: true, callers: 1, batch: 100 }),
    workload('scaling: batches of 1,000', { alone: true, callers: 1, batch: 1000 }),
    workload('scaling: 100,000 keys', { alone: true, keys: 100_000 }),
    twitter(52, { keyBytes: 20, valueBytes: 273, zipf: 1.21, sets: 9, paced: true }),
    twitter(4, { keyBytes: 67, valueBytes: 2439, zipf: 1.1, sets: 7 }),
    twitter(14, { keyBytes: 96, valueBytes: 414, zipf: 1.3, sets: 13, deletes: 22 }),
    workload('cold misses', { kind: 'miss', keys: 1, everyone: true }),
    workload('invalidate', { kind: 'invalidate' }),
    workload('start-up', { kind: 'start', keys: 1 }),
  ]
}

/** Groups workloads whose rounds are interleaved, so that the machine's drift is not in the ratio of two of them. */
export function heatsOf(workloads: Workload[]): Workload[][] {
  const together = workloads.filter(({ alone }) => alone)
  return workloads.flatMap((workload) => (!workload.alone ? [[workload]] : workload === together[0] ? [together] : []))
}

/** Two workloads with the same answer can share what is in Redis. One that writes shares with none. */
export function datasetOf({ name, kind, link, keys, valueBytes, dates, trace }: Workload): string {
  const writes = kind === 'miss' || kind === 'mix' || kind === 'invalidate'
  return writes ? name : JSON.stringify([link === 'cluster', keys, valueBytes, dates, trace])
}
