import assert from 'node:assert/strict'
import { loadScripts } from '../../src/scripts'
import { caller, MINUTE, useServer, words } from './harness'

const { contract, scenario } = useServer()

async function fillUp({ t, redis }) {
  t.after(() => redis.config('SET', 'maxmemory', 0))
  await redis.config('SET', 'maxmemory', 1)
  await assert.rejects(redis.set('probe', 1), /OOM/)
}

contract('a full server still serves hits, stale values and null markers', async (tools) => {
  const { call, route } = tools
  await call('set-with-jitter', 'fresh', 'v', MINUTE)
  await call('set-null-marker', 'gone', MINUTE)
  await call('rank-hot-keys', 'r', '', '', 'a', 1)
  await tools.makeStale('stale', 'old')
  await tools.lock('locked')
  await fillUp(tools)
  const reply = await call('get-with-logical-expiry', ['missing', 'fresh', 'gone', 'stale', 'locked'], 'nonce', MINUTE)
  // A function is either refused whole or may write, so through FCALL the locks are taken.
  const [missing, stale] = route === 'FCALL' ? ['acquired', 'refresh'] : ['error', 'stale']
  assert.deepEqual(words(reply), [missing, 'hit', 'null', stale, 'wait'])
  assert.ok((await call('fresh-for', 'fresh'))[0] > 0)
  assert.deepEqual(words(await call('top-hot-keys', 'r')), ['a'])
})

contract('a full server refuses a fill, but takes invalidations, unlocks and permits', async (tools) => {
  const { call, redis } = tools
  await redis.mset('a', 'old', 'b', 'old')
  await tools.makeStale('stale', 'old')
  const token = await tools.lock('stale')
  await fillUp(tools)
  assert.match(`${await call('set-with-jitter', 'stale', 'new', MINUTE, token).catch(String)}`, /OOM/)
  assert.deepEqual(await call('compare-and-unlock', 'stale', token), ['released', ''])
  assert.deepEqual(await call('invalidate', 'a', 'news'), ['removed', ''])
  assert.equal((await call('take-lock', 'b', 'writer', MINUTE))[0], 'acquired')
  assert.equal((await call('take-budget', 'budget', 10, 1, 'member'))[1], 1)
  assert.equal(await redis.exists('a'), 0)
})

contract('a full server lets a lock be renewed, so that a slow load is not repeated', async (tools) => {
  const token = await tools.lock('k')
  await fillUp(tools)
  assert.deepEqual(await tools.call('extend-lock', 'k', token, 10 * MINUTE), ['extended', ''])
  assert.ok((await tools.redis.pttl('k')) > 9 * MINUTE)
})

contract('a Bloom filter on a full server never hides an id that was added', async (tools) => {
  const { call } = tools
  const [, token] = await call('bloom-build', ['f', 'next'], 'begin', 'nonce', MINUTE, 100, 0.01)
  await call('bloom-build', ['f', 'next'], 'commit', token, MINUTE, 0)
  await fillUp(tools)
  assert.deepEqual(await call('bloom-check', 'f', 'id'), ['absent'])
  assert.equal(await call('bloom-add', ['f', 'next'], 'id'), 'added')
  assert.deepEqual(await call('bloom-check', 'f', 'id', 'other'), ['maybe', 'absent'])
})

async function userWith({ redis, connect }, ...rules) {
  await redis.acl('SETUSER', 'app', 'reset', 'on', '>secret', '~*', 'resetchannels', ...rules)
  return connect({ username: 'app', password: 'secret', enableReadyCheck: false })
}

contract('a user who may not publish still has writes confirmed', async (tools) => {
  const call = caller(await userWith(tools, '+@all'), tools.route)
  await call('set-with-jitter', 'k', 'old', MINUTE)
  assert.equal((await call('set-with-jitter', 'k', 'new', MINUTE, '', '', '', 'news'))[0], 'stored')
  assert.deepEqual(await call('invalidate', 'k', 'news'), ['removed', ''])
})

scenario('a user who may not run TIME is told what to allow', async (tools) => {
  const scripts = await loadScripts(await userWith(tools, '+@all', '-time'))
  await assert.rejects(scripts.getOrLock('k', { lockTtl: '1m' }), { code: 'REDIS_ERROR', message: /\+time/ })
  await assert.rejects(scripts.rankHotKeys('r', [['a', 1]]), { code: 'REDIS_ERROR', message: /\+time/ })
  assert.equal(await tools.redis.dbsize(), 0)
})

scenario('a user who may not run SCRIPT gets each script loaded by its first call', async (tools) => {
  await tools.redis.script('FLUSH')
  tools.t.after(() => loadScripts(tools.redis))
  const scripts = await loadScripts(await userWith(tools, '+@read', '+@write', '+eval', '+evalsha', '+time'))
  const { token } = await scripts.getOrLock('k', { lockTtl: '1m' })
  await scripts.setWithJitter('k', 'v', { ttl: '1m', token })
  assert.deepEqual(await scripts.getOrLock('k', { lockTtl: '1m' }), { status: 'hit', value: 'v' })
})

contract('a Bloom filter that cannot take an add is removed, so that it hides no row', async (tools) => {
  const [, token] = await tools.call('bloom-build', ['f', 'next'], 'begin', 'nonce', MINUTE, 100, 0.01)
  await tools.call('bloom-build', ['f', 'next'], 'commit', token, MINUTE, 0)
  const call = caller(await userWith(tools, '+@all', '-bitfield'), tools.route)
  assert.equal(await call('bloom-add', ['f', 'next'], 'id'), 'unfiltered')
  assert.deepEqual(await call('bloom-check', 'f', 'id'), ['unfiltered'])
})
