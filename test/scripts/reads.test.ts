import assert from 'node:assert/strict'
import { caller, MINUTE, range, useServer, words } from './harness'

const { contract } = useServer()

for (const script of ['get-or-lock', 'get-with-logical-expiry']) {
  contract(`${script} grants a missing key to one caller and tells the next to wait`, async ({ call, redis }) => {
    const [word, token] = await call(script, 'k', 'first', MINUTE)
    assert.equal(word, 'acquired')
    assert.match(token, /^[0-9a-f]{30}$/)
    const [second, wait] = await call(script, 'k', 'second', 5)
    assert.equal(second, 'wait')
    assert.ok(wait > MINUTE / 2 && wait <= MINUTE)
    const ttl = await redis.pttl('k')
    assert.ok(ttl > MINUTE / 2 && ttl <= MINUTE + 1000)
  })

  contract(`${script} answers each key of a batch on its own`, async ({ call, redis, lock }) => {
    await redis.set('plain', 'by SET')
    await redis.set('empty', '')
    await redis.hset('hash', 'field', 1)
    await redis.set('future', `\0bw9v-${'f'.repeat(22)}value`)
    await redis.set('cut-short', '\0bw1v')
    await call('set-null-marker', 'gone', MINUTE)
    await lock('locked')
    const keys = ['plain', 'empty', 'hash', 'gone', 'locked', 'missing', 'future', 'cut-short']
    const reply = await call(script, keys, 'nonce', MINUTE)
    assert.deepEqual(words(reply), ['hit', 'hit', 'error', 'null', 'wait', 'acquired', 'acquired', 'acquired'])
    assert.deepEqual(reply.slice(0, 4), ['hit', 'by SET', 'hit', ''])
    assert.match(reply[5], /WRONGTYPE/)
    assert.equal(await redis.hget('hash', 'field'), '1')
  })

  contract(`${script} gives a repeated call the same grant`, async ({ call }) => {
    const grant = await call(script, 'k', 'nonce', MINUTE)
    await call(script, 'k', 'waiter', MINUTE)
    assert.deepEqual(await call(script, 'k', 'nonce', MINUTE), grant)
  })

  contract(`a late copy of ${script} cannot revive a revoked grant`, async ({ call }) => {
    const [, token] = await call(script, 'k', 'nonce', MINUTE)
    await call('invalidate', 'k')
    await call(script, 'k', 'nonce', MINUTE)
    assert.deepEqual(await call('set-with-jitter', 'k', 'old', MINUTE, token), ['refused', ''])
  })

  contract(`${script} hands a lapsed lock to the next caller`, async ({ call, lock, elapse }) => {
    await lock('k', 1)
    await elapse(1)
    assert.equal((await call(script, 'k', 'next', MINUTE))[0], 'acquired')
  })

  contract(`${script} grants each key once when 40 connections race`, async ({ connect, route }) => {
    const keys = range(50, (index) => `k${index}`)
    const callers = range(40, () => caller(connect(), route))
    const race = (key) => Promise.all(callers.map((call, index) => call(script, key, `${key} ${index}`, MINUTE)))
    for (const replies of await Promise.all(keys.map(race))) {
      assert.deepEqual(replies.map(([word]) => word).sort(), ['acquired', ...Array(39).fill('wait')])
    }
  })
}

contract('get-or-lock treats an expired value as missing, and keeps it under the lock', async ({ call, makeStale }) => {
  await makeStale('k', 'old')
  assert.equal((await call('get-or-lock', 'k', 'first', MINUTE))[0], 'acquired')
  assert.equal((await call('get-or-lock', 'k', 'second', MINUTE))[0], 'wait')
  assert.deepEqual(await call('get-with-logical-expiry', 'k', 'third', MINUTE), ['stale', 'old'])
})

contract('of 40 racing readers of an expired value, one refreshes it', async ({ call, connect, route, makeStale }) => {
  await makeStale('k', 'old')
  const read = (index) => caller(connect(), route)('get-with-logical-expiry', 'k', index, MINUTE)
  const [[word, [value, token]], ...others] = (await Promise.all(range(40, read))).sort()
  assert.deepEqual([word, value], ['refresh', 'old'])
  assert.deepEqual(others, Array(39).fill(['stale', 'old']))
  await call('set-with-jitter', 'k', 'new', MINUTE, token)
  assert.deepEqual(await call('get-with-logical-expiry', 'k', 'nonce', MINUTE), ['hit', 'new'])
})

contract('a value past its stale window is not served, even under a lock', async ({ call, elapse }) => {
  await call('set-with-jitter', 'k', 'old', 1, '', 0, 50)
  await elapse(1)
  await call('get-or-lock', 'k', 'holder', MINUTE)
  await elapse(50)
  assert.equal((await call('get-with-logical-expiry', 'k', 'reader', MINUTE))[0], 'wait')
})

contract('ahead ms refreshes a value early while others still hit it', async ({ call, redis }) => {
  await redis.set('k', 'v', 'PX', MINUTE)
  assert.deepEqual(await call('get-with-logical-expiry', 'k', 'a', MINUTE, 1000), ['hit', 'v'])
  const [word, [, token]] = await call('get-with-logical-expiry', 'k', 'b', 5 * MINUTE, 2 * MINUTE)
  assert.equal(word, 'refresh')
  assert.deepEqual(await call('get-or-lock', 'k', 'c', MINUTE), ['hit', 'v'])
  await call('compare-and-unlock', 'k', token)
  assert.equal(await redis.get('k'), 'v')
  assert.ok((await redis.pttl('k')) < 2 * MINUTE)
})

contract('fresh-for times each kind of entry and writes nothing', async ({ call, redis, lock, makeStale }) => {
  await redis.set('bare', 'v', 'PX', MINUTE)
  await call('set-with-jitter', 'headed', 'v', MINUTE, '', 0, MINUTE)
  await call('set-null-marker', 'null', MINUTE, '', 0)
  await redis.set('endless', 'v')
  await makeStale('stale', 'v')
  await lock('locked')
  await redis.hset('hash', 'field', 1)
  const keys = ['bare', 'headed', 'null', 'endless', 'stale', 'locked', 'hash', 'missing']
  const [bare, headed, marker, endless, stale, ...none] = await call('fresh-for', keys)
  for (const ms of [bare, headed, marker]) assert.ok(ms > MINUTE / 2 && ms <= MINUTE, `${ms}`)
  assert.ok(endless > 1e12 && stale <= 0)
  assert.deepEqual(none, [null, null, null])
  assert.equal(await redis.exists('missing'), 0)
})
