import assert from 'node:assert/strict'
import { AsyncLocalStorage } from 'node:async_hooks'
import { test } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { range, useBreakwaters } from '../support/breakwaters'
import { eventually } from '../support/wait'

const rig = useBreakwaters()
const request = new AsyncLocalStorage()
const current = () => request.getStore() ?? 'none'
const eachInItsOwn = (ids, call) => Promise.all(ids.map((id) => request.run(id, () => call(id))))

test('each loader of a batch sees the context of its own get, also after a wait for a slot', async () => {
  const breakwater = rig.open({ origin: { concurrency: 2 } })
  const cache = breakwater.cache({ name: 'item', ttl: '1m', load: () => sleep(1).then(current) })
  assert.deepEqual(await eachInItsOwn(range(100), (id) => cache.get(id)), range(100))
  const others = ['a', 'b', 'c']
  assert.deepEqual((await eachInItsOwn(others, (id) => cache.getMany([id]))).flat(), others)
})

test('a fallback sees the context of its own get, however the load ends', async () => {
  const never = () => new Promise(() => {})
  const endings = {
    failed: { load: () => Promise.reject(new Error('down')) },
    loadTimeout: { load: never, loadTimeout: 20 },
    waitTimeout: { load: never, waitTimeout: 20 },
  }
  for (const [name, options] of Object.entries(endings)) {
    const cache = rig.cache({ name, fallback: current, ...options })
    assert.deepEqual(await eachInItsOwn(range(3), () => cache.get('shared')), range(3))
  }
})

test('a warm-up and a refresh load in the context of the call that caused them', async () => {
  const seen = []
  const load = (id) => seen.push([id, current()])
  const cache = rig.cache({ load, ttl: 200, jitter: 0, staleWhileRevalidate: '1m' })
  await eachInItsOwn(range(3), (id) => cache.warm([id]))
  await sleep(210)
  await eachInItsOwn(range(3), (id) => cache.get(id))
  await eventually(() => seen.length === 6)
  for (const [id, context] of seen) assert.equal(context, id)
})
