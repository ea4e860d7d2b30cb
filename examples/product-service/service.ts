// One process of the service. In your own project, import from 'redis-breakwater' and 'redis-breakwater/metrics'.
import { createServer, type IncomingMessage } from 'node:http'
import type { AddressInfo } from 'node:net'
import { json } from 'node:stream/consumers'
import { Redis } from 'ioredis'
import { Registry } from 'prom-client'
import { BreakwaterError, createBreakwater } from '../../src'
import { collectMetrics } from '../../src/metrics'
import { openDatabase } from './database'

type Reply = [status: number, body: unknown]

async function serve(redisUrl: string, databaseUrl: string, port: number) {
  const db = await openDatabase(databaseUrl)
  const redis = new Redis(redisUrl).on('error', () => {}) // the breakwater's `redis` event reports outages once
  const breakwater = createBreakwater({ redis, origin: { maxPerSecond: 1800 } })
  breakwater.on('redis', ({ state }) => console.error(`Redis is ${state}`))
  breakwater.on('error', ({ during, error }) => console.error(`during ${during}:`, error))
  const registry = new Registry()
  collectMetrics(breakwater, { registry })

  const isProductId = (id: number) => Number.isSafeInteger(id) && id > 0
  const products = breakwater.cache({
    name: 'product',
    ttl: '30m',
    staleIfError: '1h',
    validate: isProductId,
    bloom: { capacity: 100_000, errorRate: 0.001 },
    loadMany: db.find,
  })
  let isReady = false

  async function save(id: number, request: IncomingMessage): Promise<Reply> {
    if (!(Number(request.headers['content-length']) <= 10_000)) return [413, 'send a Content-Length of 10,000 at most']
    const { name, priceCents } = Object(await json(request).catch(() => null))
    if (!isProductId(id) || typeof name !== 'string' || !Number.isInteger(priceCents)) {
      return [400, 'send { "name": text, "priceCents": whole number } to a positive id']
    }
    await db.save(id, name, priceCents)
    // After the commit. It also tells the filter of a new row. If Redis is away it rejects, and keeps retrying.
    return products.invalidate(id).then(
      (): Reply => [200, 'saved'],
      (): Reply => [202, 'saved; other processes may show the old product for a moment'],
    )
  }

  async function route(request: IncomingMessage): Promise<Reply> {
    const [, section, id] = (request.url ?? '').split(/[/?]/)
    if (section === 'ready') return isReady ? [200, 'ready'] : [503, 'warming up']
    if (section === 'metrics') return [200, await registry.metrics()]
    if (section !== 'products') return [404, 'no such page']
    if (request.method === 'PUT') return save(Number(id), request)
    const product = await products.get(Number(id))
    return product ? [200, product] : [404, 'no such product']
  }

  const server = createServer(async (request, response) => {
    const [status, body] = await route(request).catch((error): Reply => {
      console.error(error)
      return error instanceof BreakwaterError ? [503, error.code] : [500, 'internal error']
    })
    const isText = typeof body === 'string'
    response.writeHead(status, { 'content-type': isText ? 'text/plain' : 'application/json' })
    response.end(isText ? body : JSON.stringify(body))
  })
  server.listen(port, '127.0.0.1', () => console.log(`http://127.0.0.1:${(server.address() as AddressInfo).port}`))

  async function stop() {
    server.close()
    const { unconfirmed } = await breakwater.close()
    if (unconfirmed.length > 0) console.error('These keys may be stale:', unconfirmed)
    process.exit()
  }
  process.on('SIGINT', stop).on('SIGTERM', stop).on('disconnect', stop)

  products.bloom.keepBuilt(db.allIds)
  // What the fleet has been reading, and the front page for a fleet that has read nothing yet.
  await Promise.allSettled([products.warm({ top: 1000 }), products.warm(Array.from({ length: 100 }, (_, n) => n + 1))])
  isReady = true
}

const [redisUrl, databaseUrl, port] = process.argv.slice(2)
void serve(redisUrl, databaseUrl, Number(port))
