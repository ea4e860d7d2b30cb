import assert from 'node:assert/strict'
import { AsyncLocalStorage } from 'node:async_hooks'
import { tracingChannel } from 'node:diagnostics_channel'
import { test } from 'node:test'
import { setImmediate } from 'node:timers/promises'
import { useBreakwaters } from '../support/breakwaters'

const rig = useBreakwaters()
const channel = tracingChannel('redis-breakwater.load')

function trace(t) {
  const seen = []
  const steps = ['start', 'end', 'asyncStart', 'asyncEnd', 'error']
  const handlers = Object.fromEntries(steps.map((step) => [step, (context) => seen.push({ step, ...context })]))
  channel.subscribe(handlers)
  t.after(() => channel.unsubscribe(handlers))
  return seen
}

test('a load is traced once with its cache and keys, and a hit is not', async (t) => {
  const seen = trace(t)
  const cache = rig.cache({ loadMany: (ids) => new Map(ids.map((id) => [id, id])) })
  await cache.getMany([1, 2])
  await cache.get(1)
  assert.deepEqual(
    seen.map(({ step }) => step),
    ['start', 'end', 'asyncStart', 'asyncEnd'],
  )
  assert.deepEqual(seen[0], { step: 'start', cache: 'item', keys: ['1', '2'] })
})

test("a loader's error and a timeout reach the error channel", async (t) => {
  const seen = trace(t)
  const failure = new Error('no database')
  const cache = rig.cache({
    loadTimeout: 50,
    load: (id) => (id === 1 ? Promise.reject(failure) : new Promise(() => {})),
  })
  await assert.rejects(cache.get(1), failure)
  await assert.rejects(cache.get(2), { code: 'LOAD_TIMEOUT' })
  const [first, second] = seen.filter(({ step }) => step === 'error')
  assert.deepEqual([first.error, second.error.code], [failure, 'LOAD_TIMEOUT'])
})

test('a store bound to the channel is current inside the loader', async (t) => {
  const spans = new AsyncLocalStorage()
  channel.start.bindStore(spans, ({ keys }) => `span of ${keys}`)
  t.after(() => channel.start.unbindStore(spans))
  const cache = rig.cache({ load: () => setImmediate().then(() => spans.getStore()) })
  assert.equal(await cache.get(7), 'span of 7')
})
