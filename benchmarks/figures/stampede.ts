// What a fleet of four processes does to one key, and whether memory levels off over a million ids.
import { setTimeout as sleep } from 'node:timers/promises'
import { setFlagsFromString } from 'node:v8'
import { runInNewContext } from 'node:vm'
import { Redis } from 'ioredis'
import { createBreakwater } from '../../src'
import { startFleet } from '../../test/support/fleet'
import { startServer } from '../../test/support/servers'
import { loadsOfFailingOrigin, stampede } from '../../test/support/stampede'

const ROUNDS = 9

async function oneKey(redis: Redis, port: number) {
  const fleet = await startFleet(4, port)
  const rounds = []
  for (let round = 0; round < ROUNDS; round++) {
    await sleep(1200)
    await redis.config('RESETSTAT')
    const result = await stampede(fleet, `cold-${round}`)
    const calls = Number(/cmdstat_evalsha:calls=(\d+)/.exec(await redis.info('commandstats'))?.[1])
    rounds.push({ ...result, calls })
  }
  console.log(`4 processes x 1,000 gets of a cold key, a 200 ms loader, ${ROUNDS} rounds in order`)
  console.log(`  loads (target 1): ${rounds.map(({ loads }) => loads).join(' ')}`)
  console.log(`  script calls (at most 20): ${rounds.map(({ calls }) => calls).join(' ')}`)
  const lags = rounds.map(({ slowestBehindMs }) => slowestBehindMs.toFixed(1))
  console.log(`  slowest waiter behind the loader, ms (at most 10): ${lags.join(' ')}`)
  console.log(
    `2,000 gets while the origin throws for 2 s: ${await loadsOfFailingOrigin(fleet, 'failing')} loads (at most 8)`,
  )
  await fleet.stop()
}

async function millionIds(redis: Redis) {
  setFlagsFromString('--expose-gc')
  const collect = runInNewContext('gc')
  const breakwater = createBreakwater({ redis })
  const load = (id: number) => (id % 2 ? { id } : null)
  const cache = breakwater.cache({ name: 'many', ttl: '1s', local: { max: 10_000, ttl: '1s' }, load })
  console.log('A million distinct ids, half of them absent and a quarter invalidated, with a 1 s TTL')
  for (let done = 1000; done <= 1_000_000; done += 1000) {
    const ids = Array.from({ length: 1000 }, (_, n) => done - n)
    await cache.getMany(ids)
    await cache.invalidateMany(ids.slice(0, 250))
    if (done % 200_000 !== 0) continue
    collect()
    const used = Number(/used_memory:(\d+)/.exec(await redis.info('memory'))?.[1])
    console.log(
      `  ${done}: heap ${(process.memoryUsage().heapUsed / 1e6).toFixed(1)} MB, Redis ${(used / 1e6).toFixed(1)} MB`,
    )
  }
  await breakwater.close()
}

async function main() {
  const server = await startServer()
  const redis = new Redis(server.url)
  await oneKey(redis, server.port)
  await millionIds(redis)
  redis.disconnect()
  await server.stop()
}

void main()
