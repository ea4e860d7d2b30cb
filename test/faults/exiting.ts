// Uses a cache, closes only its own client when it is told to, and must then end by itself.
import { once } from 'node:events'
import { createBreakwater } from '../../src'
import { openClient } from '../support/clients'

async function main() {
  const { port, isOutage } = JSON.parse(process.argv[2])
  const users = await Promise.all(
    (['ioredis', 'node-redis'] as const).map(async (library) => {
      const client = openClient(library, { host: '127.0.0.1', port })
      await client.ready
      const breakwater = createBreakwater({ redis: client.redis, origin: { maxPerSecond: 1000 } })
      const options = { ttl: '1m', local: { max: 10, ttl: '1m' }, invalidateAgainAfter: '10m', load: () => 1 }
      const cache = breakwater.cache({ name: 'row', ...options })
      await cache.get(1)
      await cache.invalidate(1)
      cache.keepWarm({ top: 10 })
      return { client, cache }
    }),
  )
  process.send('ready')
  await once(process, 'message')
  process.disconnect()
  for (const { client, cache } of users) {
    await cache.get(2)
    const isConfirmed = await cache.invalidate(2).then(
      () => true,
      () => false,
    )
    if (isConfirmed === isOutage) throw new Error('the fault did not reach the cache')
    client.close()
  }
  console.log('closed')
}

void main()
