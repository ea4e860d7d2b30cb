// What counting hot keys costs and, on the traces given as arguments, what the ranking is worth.
import { basename } from 'node:path'
import { Redis } from 'ioredis'
import { type CacheOptions, createBreakwater } from '../../src'
import { take } from '../../src/cli/bench/keyspace'
import { syntheticWorkload, traceWorkload, type Workload } from '../../src/cli/bench/workload'
import { startServer } from '../../src/cli/server'
import { chunks } from '../../src/scripts/runner'
import { closedLoop } from '../compare/loops'

const PAIRS = 61
const FLEET = 4
/** A replay is far quicker than life, so each process flushes after this many requests as well as once a second. */
const FLUSH_EVERY = 1000
const percent = (share: number) => `${(100 * share).toFixed(1)}%`
const rowOf = (id: string) => ({ id, text: 'x'.repeat(250) })

type Row = ReturnType<typeof rowOf>

function open(redis: Redis, options: Partial<CacheOptions<string, Row>> = {}) {
  const breakwater = createBreakwater({ redis })
  return { breakwater, cache: breakwater.cache({ name: 'item', ttl: '1h', load: rowOf, ...options }) }
}

async function hitRate(redis: Redis, { ids, order }: Workload, options: Partial<CacheOptions<string, Row>>) {
  const { breakwater, cache } = open(redis, options)
  await cache.warm(ids)
  let at = 0
  const next = () => ids[order[at++ % order.length]]
  function check(row: Row | null, id: string) {
    if (row?.id !== id) throw new Error(`a wrong value came back for id ${id}`)
  }
  const start = performance.now()
  // Just short of the cache's own flush, so that closing pays for exactly one.
  const { calls } = await closedLoop({ next, send: (id: string) => cache.get(id), check }, 64, 0.85)
  await breakwater.close()
  return calls / (performance.now() - start)
}

async function costOfCounting(redis: Redis, name: string, workload: Workload, local?: { max: number; ttl: string }) {
  const costs: number[] = []
  await hitRate(redis, workload, { local })
  for (let pair = 0; pair < PAIRS; pair++) {
    const rates = new Map<boolean, number>()
    for (const hotKeys of [pair % 2 === 0, pair % 2 !== 0]) {
      rates.set(hotKeys, await hitRate(redis, workload, { local, hotKeys }))
    }
    costs.push(1 - Number(rates.get(true)) / Number(rates.get(false)))
  }
  costs.sort((a, b) => a - b)
  console.log(`  ${name}: ${percent(costs[PAIRS >> 1])} (from ${percent(costs[0])} to ${percent(costs[PAIRS - 1])})`)
}

/** Spreads the requests over a fleet, which leaves its counts in the ranking. */
async function replay(redis: Redis, requests: string[]) {
  const fleet = take(FLEET, () => open(redis))
  for (const stretch of chunks(requests, FLEET * FLUSH_EVERY)) {
    for (const [which, { cache }] of fleet.entries()) {
      await cache.getMany(stretch.filter((_, at) => at % FLEET === which))
      await cache.hotKeys(1)
    }
  }
  for (const { breakwater } of fleet) await breakwater.close()
}

/** An id that ties with the hundredth counts as right. */
function recall(ranked: string[], requests: string[]): number {
  const counts = new Map<string, number>()
  for (const id of requests) counts.set(id, (counts.get(id) ?? 0) + 1)
  const truth = [...counts.values()].sort((a, b) => b - a).slice(0, 100)
  return ranked.filter((id) => Number(counts.get(id)) >= truth[truth.length - 1]).length / truth.length
}

async function onTrace(redis: Redis, name: string, { ids, order }: Workload) {
  const requests = Array.from(order, (index) => ids[index])
  const half = requests.length >> 1
  const [past, future] = [requests.slice(0, half), requests.slice(half)]
  console.log(`${name}: ${requests.length.toLocaleString('en')} requests over ${FLEET} processes`)
  await redis.flushall()
  await replay(redis, past)

  const { breakwater, cache } = open(redis, { hotKeys: false })
  for (const count of [1000, 10_000]) {
    const first = future.slice(0, count)
    const rates: string[] = []
    for (const top of [0, 100, 1000]) {
      await cache.clear()
      if (top > 0) await cache.warm({ top })
      const { hits } = cache.stats()
      for (const id of first) await cache.get(id)
      rates.push(`${percent((cache.stats().hits - hits) / first.length)} ${top ? `after top ${top}` : 'cold'}`)
    }
    console.log(`  hit rate of the first ${first.length} requests after a restart halfway: ${rates.join(', ')}`)
  }

  await replay(redis, future)
  const ranked = (await cache.hotKeys(100)).map(({ id }) => id)
  console.log(`  recall of the top 100: ${percent(recall(ranked, requests))}`)
  await breakwater.close()
}

async function main() {
  const traces = process.argv.slice(2).map((file) => [basename(file), traceWorkload(file)] as const)
  const server = await startServer()
  const redis = new Redis(server.url)
  try {
    console.log(`Hit throughput lost to counting, 64 callers, median of ${PAIRS} pairs (target: under 5%)`)
    await costOfCounting(redis, 'Redis hits, 10,000 uniform keys', syntheticWorkload(10_000))
    await costOfCounting(redis, 'local hits, 1,000 uniform keys', syntheticWorkload(1000), { max: 1000, ttl: '1h' })
    for (const [name, trace] of traces) await onTrace(redis, name, trace)
    if (traces.length === 0) console.log('For recall and cold starts, give trace files with one key on each line.')
  } finally {
    redis.disconnect()
    await server.stop()
  }
}

main().catch((error) => {
  console.error(error.message)
  process.exitCode = 1
})
