import assert from 'node:assert/strict'
import { loadScripts } from '../../src/scripts'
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

contract(
  'a large bitmap is allocated a part at a time, to the size that the typed functions predict',
  async (tools) => {
    const keys = [...KEYS, 'f:2', 'f:next:2']
    await assert.rejects(begin(tools.call, 'nonce', 10_000_000, 0.01), /all 2 parts/)
    const step = async () => (await tools.call('bloom-build', keys, 'begin', 'nonce', MINUTE, 10_000_000, 0.01))[0]
    assert.deepEqual([await step(), await step()], ['growing', 'begun'])
    const bytes = (await tools.redis.strlen('f:next')) + (await tools.redis.strlen('f:next:2'))
    assert.equal(bytes, 2 * 96 + bloomBytes({ capacity: 10_000_000, errorRate: 0.01 }))
    // A late copy of the call must not put an empty part in place of an evicted one.
    await tools.redis.del('f:next:2')
    await step()
    assert.equal(await tools.redis.exists('f:next:2'), 0)
  },
)

scenario('a filter in parts is found by a new client, and hides nothing once a part is evicted', async (tools) => {
  const [ids, lease] = [range(500).map(String), MINUTE]
  const builder = await loadScripts(tools.redis)
  async function rebuild(capacity) {
    const options = { capacity, errorRate: 0.01, nonce: crypto.randomUUID(), lease }
    let begun = await builder.bloomBegin('{f}', options)
    while (begun.status === 'growing') begun = await builder.bloomBegin('{f}', options)
    assert.ok(await builder.bloomLoad('{f}', ids, { token: begun.token, lease, batch: 1 }))
    assert.ok(await builder.bloomCommit('{f}', { token: begun.token, maxAge: MINUTE, batches: 1 }))
  }
  await rebuild(15_000_000)
  assert.ok(await (await loadScripts(tools.redis)).bloomAdd('{f}', ['new']))
  const reader = await loadScripts(tools.redis)
  assert.deepEqual(new Set(await reader.bloomCheck('{f}', [...ids, 'new'])), new Set(['maybe']))
  assert.deepEqual(await reader.bloomCheck('{f}', ['other']), ['absent'])
  assert.deepEqual((await tools.redis.keys('*')).sort(), ['{f}', '{f}:2', '{f}:3'])
  await tools.redis.del('{f}:2')
  assert.deepEqual(await reader.bloomCheck('{f}', ['other']), ['unfiltered'])
  await rebuild(1000)
  assert.deepEqual(await tools.redis.keys('*'), ['{f}'])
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
