import assert from 'node:assert/strict'
import { bloomBytes } from '../../src/scripts/bloom'
import { chunks } from '../../src/scripts/runner'
import { MINUTE, range, useServer } from './harness'

const { contract, scenario } = useServer()
const KEYS = ['f', 'f:next']

const begin = (call, nonce = 'nonce', capacity = 1000, rate = 1e-6) =>
  call('bloom-build', KEYS, 'begin', nonce, MINUTE, capacity, rate)

async function build(call, ids, capacity?, rate?) {
  const [, token] = await begin(call, crypto.randomUUID(), capacity, rate)
  const batches = chunks(ids)
  for (const [at, batch] of batches.entries()) await call('bloom-build', KEYS, 'load', token, MINUTE, at + 1, ...batch)
  assert.deepEqual(await call('bloom-build', KEYS, 'commit', token, 5 * MINUTE, batches.length), ['committed'])
  return token
}

contract('a missing, foreign or truncated filter hides nothing and takes no add', async ({ call, redis }) => {
  const states = [
    () => {},
    () => redis.hset('f', 'field', 1),
    () => redis.set('f', 'x'.repeat(500)),
    () => begin(call),
    () => build(call, ['a']).then(async () => redis.set('f', await redis.getrangeBuffer('f', 0, 200))),
  ]
  for (const arrange of states) {
    await redis.flushall()
    await arrange()
    assert.equal(await call('bloom-add', KEYS, 'a'), 'unfiltered')
    assert.deepEqual(await call('bloom-check', 'f', 'a', 'b'), ['unfiltered', 'unfiltered'])
    assert.deepEqual(await call('bloom-info', 'f'), [])
  }
})

contract('a built filter knows its ids, takes more, and expires', async ({ call, redis }) => {
  await build(call, ['a'])
  assert.equal(await call('bloom-add', KEYS, 'b', ''), 'added')
  assert.deepEqual(await call('bloom-check', 'f', 'a', 'b', '', 'c'), ['maybe', 'maybe', 'maybe', 'absent'])
  assert.deepEqual(await redis.keys('*'), ['f'])
  const ttl = await redis.pttl('f')
  assert.ok(ttl > 4 * MINUTE && ttl <= 5 * MINUTE)
})

contract('the old filter serves during a rebuild, and an add survives the swap', async ({ call }) => {
  await build(call, ['deleted'])
  const [, token] = await begin(call)
  await call('bloom-add', KEYS, 'added')
  await call('bloom-build', KEYS, 'load', token, MINUTE, 1, 'row')
  assert.deepEqual(await call('bloom-check', 'f', 'deleted', 'added', 'row'), ['maybe', 'maybe', 'absent'])
  await call('bloom-build', KEYS, 'commit', token, MINUTE, 1)
  assert.deepEqual(await call('bloom-check', 'f', 'deleted', 'added', 'row'), ['absent', 'maybe', 'maybe'])
})

contract('one builder works at a time, and its repeated calls do no harm', async ({ call }) => {
  const [word, token] = await begin(call)
  assert.equal(word, 'begun')
  assert.deepEqual(await begin(call, 'rival'), ['busy'])
  assert.deepEqual(await call('bloom-build', KEYS, 'abort', 'rival'), ['lost'])
  for (const batch of [1, 2, 1]) {
    assert.deepEqual(await call('bloom-build', KEYS, 'load', token, MINUTE, batch, `id${batch}`), ['loaded'])
  }
  assert.deepEqual(await begin(call), ['begun', token])
  for (const _ of range(2)) assert.deepEqual(await call('bloom-build', KEYS, 'commit', token, MINUTE, 2), ['committed'])
  assert.deepEqual(await call('bloom-check', 'f', 'id1', 'id2'), ['maybe', 'maybe'])
})

contract('a build that misses a batch, was aborted or lost its lease is never swapped in', async (tools) => {
  const { call, redis, elapse } = tools
  const [, token] = await begin(call)
  assert.deepEqual(await call('bloom-build', KEYS, 'load', token, MINUTE, 2, 'a'), ['lost'])
  assert.deepEqual(await call('bloom-build', KEYS, 'commit', token, MINUTE, 1), ['lost'])
  assert.deepEqual(await call('bloom-build', KEYS, 'abort', token), ['aborted'])
  const [, next] = await begin(call)
  assert.deepEqual(await call('bloom-build', KEYS, 'commit', token, MINUTE, 0), ['lost'])
  await call('bloom-build', KEYS, 'load', next, 1, 0)
  await elapse(2)
  assert.deepEqual(await call('bloom-build', KEYS, 'commit', next, MINUTE, 0), ['lost'])
  assert.equal(await redis.dbsize(), 0)
})

contract('a large bitmap is allocated in steps, to the size that the typed functions predict', async (tools) => {
  const steps = []
  do steps.push((await begin(tools.call, 'nonce', 10_000_000, 0.01))[0])
  while (steps.at(-1) === 'growing')
  assert.deepEqual(steps, ['growing', 'growing', 'begun'])
  assert.equal(await tools.redis.strlen('f:next'), 96 + bloomBytes({ capacity: 10_000_000, errorRate: 0.01 }))
})

for (const [errorRate, bits, hashes] of [
  [0.01, 47_926, 7],
  [0.001, 71_888, 10],
]) {
  scenario(`a full filter for ${errorRate} has the textbook size and error rate`, async ({ call, scripts }) => {
    const ids = range(5000, String)
    await build(call, ids, ids.length, errorRate)
    assert.deepEqual(new Set(await scripts.bloomCheck('f', ids)), new Set(['maybe']))
    const answers = await scripts.bloomCheck(
      'f',
      range(50_000, (index) => `${5000 + index}`),
    )
    const measured = answers.filter((answer) => answer === 'maybe').length / answers.length
    assert.ok(measured < errorRate + 3 * Math.sqrt(errorRate / answers.length), `${measured}`)
    const info = await scripts.bloomInfo('f')
    assert.deepEqual([info.capacity, info.bits, info.hashes], [5000, bits, hashes])
    assert.ok(Math.abs(info.estimatedIds - 5000) < 100 && Math.abs(info.estimatedErrorRate / errorRate - 1) < 0.2)
  })
}
