import assert from 'node:assert/strict'
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { Redis } from 'ioredis'
import { loadScripts } from '../../src/scripts'
import { startProxy } from '../support/proxy'
import { eventually } from '../support/wait'
import { commandCalls, range, useServer } from './harness'

const { scenario } = useServer()
const LOCK = { lockTtl: '1m' }

scenario('after SCRIPT FLUSH, 200 calls in flight cost one reload', async ({ scripts, redis }) => {
  await redis.script('FLUSH')
  await redis.config('RESETSTAT')
  const reads = await Promise.all(range(200, (index) => scripts.getOrLock(`k${index}`, LOCK)))
  assert.ok(reads.every(({ status }) => status === 'acquired'))
  assert.equal(await commandCalls(redis, 'eval'), 1)
})

scenario('10,000 keys are read, invalidated and ranked in calls of 1,000', async ({ redis }) => {
  const scripts = await loadScripts(redis)
  const keys = range(10_000, (index) => `k${index}`)
  await redis.mset(keys.flatMap((key) => [key, key]))
  await redis.config('RESETSTAT')
  assert.deepEqual(
    (await scripts.getOrLockMany(keys, LOCK)).map((read) => read.value),
    keys,
  )
  await scripts.invalidateMany(keys, { channel: 'news' })
  await scripts.rankHotKeys(
    'r',
    keys.map((key, index) => [key, index + 1]),
    { capacity: 10_000, halfLife: '365d' },
  )
  assert.equal(await commandCalls(redis, 'evalsha'), 30)
  assert.deepEqual(await redis.keys('*'), ['r'])
  assert.equal((await scripts.topHotKeys('r', 20_000)).length, 10_000)
})

scenario('a call that is sent again after its reply was lost still gets its grant', async ({ t, server, redis }) => {
  const proxy = await startProxy(server)
  const client = new Redis(proxy.port, proxy.host).on('error', () => {})
  t.after(() => Promise.all([client.disconnect(), proxy.stop()]))
  const scripts = await loadScripts(client)
  await redis.config('RESETSTAT')
  proxy.replies.hold()
  const read = scripts.getOrLock('k', LOCK)
  await eventually(() => proxy.replies.pending.includes('acquired'))
  proxy.cut()
  await proxy.resume()
  const { token } = await read
  assert.equal(await commandCalls(redis, 'evalsha'), 2)
  assert.equal((await scripts.setWithJitter('k', 'v', { ttl: '1m', token })).stored, true)
})

scenario('failed loads and a process killed in mid-load leave only keys that expire', async (tools) => {
  const { scripts, redis, server } = tools
  for (const index of range(100)) {
    const { token } = await scripts.getOrLock(`failed${index}`, LOCK)
    await scripts.compareAndUnlock(`failed${index}`, token, { backoff: index % 2 ? '1m' : 0 })
  }
  const holder = `require('./src/scripts').loadScripts(new (require('ioredis'))(${server.port}, '127.0.0.1'))
    .then((scripts) => scripts.getOrLock('orphan', { lockTtl: '1m' }))`
  const child = spawn(process.execPath, ['-r', 'ts-node/register/transpile-only', '-e', holder])
  await eventually(async () => (await redis.exists('orphan')) === 1).finally(() => child.kill('SIGKILL'))
  await once(child, 'exit')
  const keys = await redis.keys('*')
  assert.equal(keys.length, 51)
  for (const key of keys) assert.ok((await redis.pttl(key)) > 0, key)
})

scenario('racing readers and writers never leave an old value in the cache', async ({ connect, scripts }) => {
  let row = 0
  let confirmed = 0
  let hits = 0
  async function reader() {
    const own = await loadScripts(connect())
    while (confirmed < 100 || hits < 100) {
      const floor = confirmed
      const read = await own.getOrLock('k', LOCK)
      if (read.status === 'hit') assert.ok(++hits && Number(read.value) >= floor, `${read.value} after ${floor}`)
      if (read.status !== 'acquired') continue
      const loaded = row
      await own.topHotKeys('a round trip, as to a database', 1)
      await own.setWithJitter('k', `${loaded}`, { ttl: '1m', token: read.token })
    }
  }
  async function writer() {
    while (row < 100) {
      row++
      await scripts.invalidate('k')
      confirmed = row
      for (const _ of range(row % 6)) await scripts.topHotKeys('a pause', 1)
    }
  }
  const readers = range(10, reader)
  await Promise.all([eventually(() => hits > 0).then(writer), ...readers])
})

scenario('something that is not a client is refused without being printed', async () => {
  await assert.rejects(loadScripts('redis://:secret@cache'), (error) => {
    return error.code === 'INVALID_ARGUMENT' && !error.message.includes('secret')
  })
})
