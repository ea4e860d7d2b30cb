// The lag from a commit to its confirmed invalidation, and the top rate from a stream.
import { setTimeout as sleep } from 'node:timers/promises'
import { Redis } from 'ioredis'
import { createBreakwater } from '../../src'
import { followChanges, mysqlBinlog, redisStream } from '../../src/changes'
import { skip, startDatabase } from '../../test/changes/database'
import { startServer } from '../../test/support/servers'
import { eventually } from '../../test/support/wait'

const WRITES = 3000
const BACKLOG = 100_000
const range = (length: number) => Array.from({ length }, (_, index) => index)

/** A Debezium update of a five-column row. */
function update(id: number, withSchema: boolean): string {
  const row = { id, name: `Product ${id}`, price: 1999, stock: 12, updated_at: '2026-01-01T00:00:00Z' }
  const times = { ts_ms: 1767225600000, ts_us: 1767225600000000, ts_ns: 1767225600000000000 }
  const source = { version: '3.0.0.Final', connector: 'mysql', name: 'shop', db: 'shop', table: 'products', ...times }
  const payload = {
    before: row,
    after: { ...row, stock: 11 },
    source: { ...source, file: 'binlog.000001', pos: id },
    op: 'u',
    ...times,
  }
  const describe = (struct: object) => ({
    type: 'struct',
    fields: Object.entries(struct).map(([field, value]) => ({
      ...(typeof value === 'object' ? describe(value) : { type: typeof value === 'string' ? 'string' : 'int64' }),
      optional: true,
      field,
    })),
  })
  return JSON.stringify(withSchema ? { schema: describe(payload), payload } : payload)
}

/** Timed from before the write is sent, so the commit itself is included. */
async function lag(label: string, cache, source, write: (id: number) => Promise<unknown>) {
  const sentAt: number[] = []
  const lags: number[] = []
  const timed = {
    name: cache.name,
    clear: () => cache.clear(),
    async invalidateMany(ids) {
      await cache.invalidateMany(ids)
      for (const id of ids) lags.push(performance.now() - sentAt[id])
    },
  }
  const follower = await followChanges({ source, tables: { products: { cache: timed, id: (row) => row.id } } })
  const writes = []
  for (const id of range(WRITES)) {
    sentAt[id] = performance.now()
    writes.push(write(id))
    await sleep(2)
  }
  const perSecond = Math.round((WRITES * 1000) / (performance.now() - sentAt[0]))
  await Promise.all(writes)
  await eventually(() => lags.length === WRITES)
  await follower.stop()
  lags.sort((a, b) => a - b)
  const [p50, p99] = [0.5, 0.99].map((share) => lags[Math.floor(WRITES * share)].toFixed(1))
  console.log(`${label} to invalidation, ${WRITES} at ${perSecond}/s: p50 ${p50} ms, p99 ${p99} ms (target: under 50)`)
}

async function rate(redis: Redis, cache, withSchema: boolean) {
  for (let from = 0; from < BACKLOG; from += 1000) {
    await Promise.all(
      range(1000).map((n) => redis.xadd('backlog', '*', `{"id":${from + n}}`, update(from + n, withSchema))),
    )
    await redis.mset(range(1000).flatMap((n) => [`bw:product:${from + n}`, '{}']))
  }
  const startedAt = performance.now()
  const source = redisStream({ redis, stream: 'backlog', group: 'cache' })
  const follower = await followChanges({ source, tables: { products: { cache, id: (row) => row.id } } })
  await eventually(() => follower.stats().changes === BACKLOG, { timeout: 120_000 })
  const perSecond = Math.round((BACKLOG * 1000) / (performance.now() - startedAt))
  await follower.stop()
  const left = (await redis.keys('bw:product:*')).length
  await redis.del('backlog')
  const size = `${update(BACKLOG, withSchema).length} B ${withSchema ? 'with' : 'without'} the schema`
  console.log(`${BACKLOG} Debezium updates, ${size}: ${perSecond} changes/s (target: 20000), ${left} entries left`)
}

async function main() {
  const server = await startServer()
  const redis = new Redis(server.url)
  const breakwater = createBreakwater({ redis })
  const cache = breakwater.cache({ name: 'product', ttl: '30m' })
  if (skip) console.log(`The binlog was not measured: ${skip}`)
  else {
    const db = await startDatabase()
    await db.createProducts(WRITES)
    const binlog = mysqlBinlog({ connection: db.connection, redis })
    await lag('SQL UPDATE', cache, binlog, (id) => db.sql('UPDATE products SET price = 1 WHERE id = ?', id))
    await db.stop()
  }
  const stream = redisStream({ redis, stream: 'shop', group: 'cache' })
  await lag('XADD', cache, stream, (id) => redis.xadd('shop', '*', `{"id":${id}}`, update(id, false)))
  for (const withSchema of [false, true]) await rate(redis, cache, withSchema)
  await breakwater.close()
  redis.disconnect()
  await server.stop()
}

void main()
