// The Bloom filter's figures: its error rate, a flood of absent ids, and what a rebuild costs.
import { randomUUID } from 'node:crypto'
import { Redis } from 'ioredis'
import { type Cache, createBreakwater, loadScripts } from '../../src'
import { take } from '../../src/cli/bench/keyspace'
import { startServer } from '../../src/cli/server'
import { filterKey } from '../../src/defences/bloom-filter'
import { closedLoop } from '../compare/loops'

const MILLION = 1_000_000
const CALLERS = 64
const whole = (value: number) => Math.round(value).toLocaleString('en')
const megabytes = (bytes: number) => `${(bytes / 1e6).toFixed(1)} MB`

function* listed<T>(count: number, idAt: (at: number) => T): Generator<T> {
  for (let at = 0; at < count; at++) yield idAt(at)
}

async function main() {
  const server = await startServer({ args: ['--slowlog-log-slower-than', '500', '--slowlog-max-len', '100000'] })
  const redis = new Redis(server.url)
  const pipelined = new Redis(server.url, { enableAutoPipelining: true })
  const breakwater = createBreakwater({ redis })
  const scripts = await loadScripts(redis)
  const filtered = (name: string, capacity: number, errorRate = 0.01) =>
    breakwater.cache<string, never>({
      name,
      ttl: '1h',
      nullTtl: '1h',
      load: () => null,
      bloom: { capacity, errorRate },
    })

  async function errorRate(target: number, kind: string, idAt: (at: number) => string) {
    const capacity = 100_000
    const cache = filtered(`${kind} ${target}`, capacity, target)
    await cache.bloom.rebuild(() => listed(capacity, idAt))
    // Enough for about 200 false positives or more, which puts the sampling error at 7% or less.
    const probes = Math.max(200_000, 200 / target)
    let [asked, passed] = [0, 0]
    while (asked < probes) {
      const ids = take(10_000, () => idAt(capacity + asked++))
      const answers = await scripts.bloomCheck(filterKey('bw:', cache.name), ids)
      passed += answers.filter((answer) => answer !== 'absent').length
    }
    const info = await cache.bloom.info()
    const size = `${((info?.bits ?? 0) / capacity).toFixed(3)} bits an id, ${info?.hashes} hashes`
    const times = (passed / asked / target).toFixed(2)
    console.log(`  ${target * 100}%, ${kind}: ${times} times (${whole(passed)} of ${whole(asked)}; ${size})`)
  }

  async function rebuild(cache: Cache<string, never>, count: number) {
    await redis.slowlog('RESET')
    const [start, rssBefore] = [performance.now(), process.memoryUsage.rss()]
    let rss = rssBefore
    const onProgress = () => {
      rss = Math.max(rss, process.memoryUsage.rss())
    }
    await cache.bloom.rebuild(() => listed(count, String), { onProgress })
    const seconds = (performance.now() - start) / 1000
    const log = (await redis.slowlog('GET', 100_000)) as number[][]
    const calls = log.map(([, , micros]) => micros / 1000)
    const longest = Math.max(0.5, ...calls).toFixed(1)
    console.log(`  ${whole(count)} ids in ${seconds.toFixed(1)} s: ${whole(count / seconds)} a second`)
    console.log(
      `  longest Redis call ${longest} ms, ${calls.filter((ms) => ms > 10).length} over 10 ms (target: about 10)`,
    )
    let bitmap = 0
    for (const key of await redis.keys(`${filterKey('bw:', cache.name)}*`)) bitmap += await redis.strlen(key)
    console.log(`  bitmap ${megabytes(bitmap)}; the process grew by ${megabytes(rss - rssBefore)}`)
  }

  async function flood(cache: Cache<string, never>) {
    const readers = {
      'rejection by the cache': (id: string) => cache.get(id),
      'plain GET': (id: string) => redis.get(id),
      'auto-pipelined GET': (id: string) => pipelined.get(id),
    }
    const rates = new Map(Object.keys(readers).map((name) => [name, [] as number[]]))
    function check(answer: unknown) {
      if (answer !== null) throw new Error('an absent id had a value')
    }
    for (let round = 0; round < 7; round++) {
      for (const [name, send] of Object.entries(readers)) {
        const { calls, seconds } = await closedLoop({ next: randomUUID, send, check }, CALLERS, 0.5)
        rates.get(name)?.push(calls / seconds)
      }
    }
    while (cache.stats().gets < MILLION) (await cache.getMany(take(1000, randomUUID))).forEach(check)
    const { gets, loads } = cache.stats()
    const keys = (await redis.keys(`bw:${cache.name}:*`)).length
    console.log(
      `  ${whole(loads)} of ${whole(gets)} reached the origin: ${((100 * loads) / gets).toFixed(2)}% (target: 1.25%)`,
    )
    console.log(`  ${whole(keys)} keys were left, ${whole(keys - loads)} of them by rejected ids (target: 0)`)
    for (const [name, each] of rates) {
      console.log(`  ${name}: ${whole(each.sort((a, b) => a - b)[each.length >> 1])} a second`)
    }
  }

  try {
    console.log('Rebuild of a filter at its capacity (target: 100,000 ids a second)')
    const million = filtered('million', MILLION)
    await rebuild(million, MILLION)
    console.log(`A million random absent ids, ${CALLERS} callers (target: rejected as fast as plain GET)`)
    await flood(million)
    console.log('False positives at capacity, against the rate asked for (target: 1.25 times)')
    for (const target of [0.01, 0.001, 0.0001]) {
      await errorRate(target, 'sequential numbers', String)
      await errorRate(target, 'UUIDs', () => randomUUID())
    }
    const large = filtered('large', 100 * MILLION)
    console.log('A filter for 100 million ids, allocated and partly filled (target: about 120 MB)')
    await rebuild(large, 100_000)
    console.log('The same, replacing the first')
    await rebuild(large, 100_000)
  } finally {
    await breakwater.close()
    redis.disconnect()
    pipelined.disconnect()
    await server.stop()
  }
}

void main()
