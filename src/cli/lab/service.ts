import { createBreakwater } from '../../cache/breakwater'
import { adapt } from '../../client/adapt'
import { filterKey } from '../../defences/bloom-filter'
import { ignore } from '../../errors'
import type { Counters } from '../../observe/counters'
import { Reporter, statsKey } from '../../observe/reporter'
import { newNonce, Runner } from '../../scripts/runner'
import { typedScripts } from '../../scripts/scripts'
import { type Client, connect } from '../connect'
import type { Row } from './database'
import type { Defence, Plan } from './scenarios'

export const PREFIX = 'lab:'
export const CACHE = 'product'
export const TTL_MS = 300_000
export const JITTER = 0.1
export const STALE_MS = 60_000
const PLACEHOLDER: Row = { id: -1, version: Number.MAX_SAFE_INTEGER }

type Load = (id: number) => Promise<Row | null>

export interface Products {
  get: Load
  invalidate(id: number): Promise<unknown>
  warm?(ids: number[], options: { perSecond: number }): Promise<unknown>
  stats(): Counters
}

/** The application under test. */
export interface Service {
  products(name: string): Products
  close(): Promise<unknown>
}

/** Calls fail at once while Redis is down. With ioredis's defaults, unprotected requests would only hang. */
export function connectLab(port: number): Promise<Client> {
  return connect({ port }, { enableOfflineQueue: false, socketTimeout: undefined })
}

export const bloomOf = ({ rows }: Plan) => ({ capacity: rows + 1, errorRate: 0.01 })

export function openService(redis: Client, plan: Plan, load: Load): Service {
  const has = (defence: Defence) => plan.defences.includes(defence)
  return has('lock') ? readThrough(redis, plan, load, has) : cacheAside(redis, load, has)
}

/** The library's cache, with whatever was not chosen turned off. */
function readThrough(redis: Client, plan: Plan, load: Load, has: (defence: Defence) => boolean): Service {
  // Its default limit on concurrency would act as a budget.
  const origin = has('budget') ? { maxPerSecond: plan.budget } : { concurrency: 1e6 }
  const breakwater = createBreakwater({ redis, prefix: PREFIX, origin })
  return {
    close: () => breakwater.close(),
    products: (name) =>
      breakwater.cache<number, Row>({
        name,
        load,
        ttl: TTL_MS,
        jitter: has('jitter') ? JITTER : 0,
        nullTtl: has('null-markers') ? undefined : 1,
        staleWhileRevalidate: has('stale-while-revalidate') ? STALE_MS : undefined,
        bloom: has('bloom') ? bloomOf(plan) : undefined,
        local: has('local') ? { max: plan.keys, ttl: '30s' } : undefined,
        fallback: has('fallback') ? () => PLACEHOLDER : undefined,
      }),
  }
}

/** GET, load, SET. The defences that need no lock are added to it one by one, through the pack's scripts. */
function cacheAside(redis: Client, load: Load, has: (defence: Defence) => boolean): Service {
  const runner = new Runner(adapt(redis))
  const scripts = typedScripts(runner)
  const reporters: Reporter[] = []
  const publish = () =>
    Promise.all(
      reporters
        .flatMap((reporter) => reporter.next() ?? [])
        .map((report) => runner.run('report-stats', [statsKey(PREFIX)], [JSON.stringify(report)]).catch(ignore)),
    )
  const ticker = setInterval(publish, 1000)

  async function store(key: string, row: Row | null): Promise<unknown> {
    if (!row) return has('null-markers') && scripts.setNullMarker(key, { ttl: '1m' })
    if (has('jitter')) return scripts.setWithJitter(key, JSON.stringify(row), { ttl: TTL_MS, jitter: JITTER })
    return redis.set(key, JSON.stringify(row), 'PX', TTL_MS)
  }

  function products(name: string): Products {
    const reporter = new Reporter(newNonce(), name)
    const { counters } = reporter
    const keyOf = (id: number) => `${PREFIX}${name}:${id}`
    const check = (id: number) => scripts.bloomCheck(filterKey(PREFIX, name), [`${id}`]).catch(() => [])
    reporters.push(reporter)

    async function get(id: number): Promise<Row | null> {
      counters.gets++
      const stored = await redis.get(keyOf(id)).catch(() => null)
      if (stored !== null) {
        counters.redisHits++
        // All that is stored here, other than rows, is null markers.
        return stored.startsWith('{') ? JSON.parse(stored) : null
      }
      if (has('bloom') && (await check(id))[0] === 'absent') {
        counters.filtered++
        return null
      }
      counters.misses++
      counters.loads++
      reporter.missLeader.count(`${id}`)
      try {
        const row = await load(id)
        counters[row ? 'loadedRows' : 'loadedNulls']++
        await store(keyOf(id), row).catch(ignore)
        return row
      } catch (error) {
        counters.loadErrors++
        counters[has('fallback') ? 'fallbacks' : 'failures']++
        if (has('fallback')) return PLACEHOLDER
        throw error
      }
    }
    return { get, invalidate: (id) => redis.del(keyOf(id)), stats: () => counters }
  }

  return {
    products,
    close() {
      clearInterval(ticker)
      return publish()
    },
  }
}
