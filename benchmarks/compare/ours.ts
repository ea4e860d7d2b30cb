import type * as Breakwater from '../../src'
import {
  type Client,
  type Contender,
  connectIoredis,
  eitherPipelining,
  LOCAL_MAX,
  type Setup,
  TTL_MS,
} from './contender'
import type { Row } from './rows'

/** The built package, as its users get it. */
const built = (): Promise<typeof Breakwater> => import(String(process.env.BREAKWATER_BUILD))

async function openCache(redis: Breakwater.RedisClient, disconnect: () => void, setup: Setup): Promise<Client> {
  const breakwater = (await built()).createBreakwater({ redis })
  const local = setup.workload.kind === 'local' ? { max: LOCAL_MAX, ttl: TTL_MS } : undefined
  const cache = breakwater.cache<string, Row>({ name: setup.tag, ttl: TTL_MS, load: setup.load, local })
  return {
    get: (id) => cache.get(id),
    getMany: (ids) => cache.getMany(ids),
    set: (id, row) => cache.set(id, row),
    invalidate: (id) => cache.invalidate(id),
    // Asking for the ranking flushes the counts.
    chores: () => cache.hotKeys(1),
    close: () => breakwater.close().then(disconnect),
  }
}

const breakwater: Contender = {
  name: 'breakwater',
  role: 'ours',
  restoresDates: true,
  runs: () => true,
  variants: eitherPipelining,
  async open(setup) {
    const redis = await connectIoredis(setup)
    return openCache(redis, () => redis.disconnect(), setup)
  },
}

const overNodeRedis: Contender = {
  ...breakwater,
  name: 'breakwater on node-redis',
  runs: ({ everyone, link }) => everyone === true || link === 'cluster',
  variants: () => ['node-redis'],
  async open(setup) {
    const { createClient, createCluster } = await import('redis')
    const address = { url: `redis://127.0.0.1:${setup.port}` }
    const redis = setup.workload.link === 'cluster' ? createCluster({ rootNodes: [address] }) : createClient(address)
    await redis.connect()
    return openCache(redis, () => redis.destroy(), setup)
  },
}

const typed: Contender = {
  name: 'typed getOrLock',
  role: 'ours',
  runs: ({ everyone }) => everyone === true,
  variants: eitherPipelining,
  async open(setup) {
    const redis = await connectIoredis(setup)
    const scripts = await (await built()).loadScripts(redis)
    const keyOf = (id: string) => `${setup.tag}:${id}`
    const lock = { lockTtl: 3000 }
    return {
      async get(id) {
        const read = await scripts.getOrLock(keyOf(id), lock)
        if (read.status !== 'acquired') return read.status === 'hit' ? JSON.parse(read.value) : null
        const row = await setup.load(id)
        await scripts.setWithJitter(keyOf(id), JSON.stringify(row), { ttl: TTL_MS, token: read.token })
        return row
      },
      async getMany(ids) {
        const reads = await scripts.getOrLockMany(ids.map(keyOf), lock)
        return reads.map((read) => (read.status === 'hit' ? JSON.parse(read.value) : null))
      },
      close: () => redis.disconnect(),
    }
  },
}

const typedBatches: Contender = {
  ...typed,
  name: 'typed getOrLockMany',
  gathers: 32,
  runs: ({ everyone, kind }) => everyone === true && kind === 'hit',
}

export const ours = [breakwater, overNodeRedis, typed, typedBatches]
