import assert from 'node:assert/strict'
import { MINUTE, range, useServer, words } from './harness'

const { contract } = useServer()

const FILLS = {
  'set-with-jitter': { lead: ['v'], read: ['hit', 'v'] },
  'set-null-marker': { lead: [], read: ['null', ''] },
}

for (const [script, { lead, read }] of Object.entries(FILLS)) {
  contract(`${script} stores under the holder's token, once, and unlocks`, async ({ call, lock }) => {
    const token = await lock('k')
    assert.deepEqual(await call(script, 'k', ...lead, MINUTE, 'another token'), ['refused', ''])
    assert.deepEqual(await call(script, 'k', ...lead, MINUTE, token, 0), ['stored', MINUTE])
    assert.deepEqual(await call('get-or-lock', 'k', 'nonce', MINUTE), read)
    assert.deepEqual(await call(script, 'k', ...lead, MINUTE, token), ['refused', ''])
  })

  contract(`whatever removes the lock keeps ${script} out`, async ({ call, redis, lock, elapse }) => {
    const removals = [
      () => call('invalidate', 'k'),
      () => call('take-lock', 'k', 'writer', MINUTE),
      () => redis.del('k'),
      () => redis.set('k', 'foreign'),
      (token) => call('extend-lock', 'k', token, 1).then(() => elapse(1)),
      (token) => call('compare-and-unlock', 'k', token, MINUTE),
    ]
    for (const remove of removals) {
      await redis.del('k')
      const token = await lock('k')
      await remove(token)
      assert.deepEqual(await call(script, 'k', ...lead, MINUTE, token), ['refused', ''], `${remove}`)
    }
  })

  contract(`${script} publishes only when someone needs to know`, async ({ call, lock, listen }) => {
    const heard = await listen('news')
    const stale = lead.map(() => '')
    const fill = (key, token = '') => call(script, key, ...lead, MINUTE, token, '', ...stale, 'news')
    await fill('cold', await lock('cold'))
    assert.deepEqual(await heard(), [])
    const token = await lock('awaited')
    await lock('awaited')
    await fill('awaited', token)
    await fill('cold')
    assert.deepEqual(await heard(), [
      ['unlocked', 'awaited'],
      ['changed', 'cold'],
    ])
  })

  contract(`${script} spreads one key's jitter evenly over a tenth of the ttl, with no seed`, async ({ call }) => {
    const replies = await Promise.all(range(2000, () => call(script, 'k', ...lead, 100_000)))
    assertEven(
      replies.map(([, ttl]) => ttl - 100_000),
      10_000,
    )
  })
}

/** Ten buckets. With nine degrees of freedom, an even spread passes a chi-squared of 60 once in 700 million runs. */
function assertEven(offsets, span) {
  assert.ok(offsets.every((offset) => offset >= 0 && offset <= span))
  const expected = offsets.length / 10
  const counts = range(10, (bucket) => offsets.filter((at) => Math.floor((10 * at) / (span + 1)) === bucket).length)
  assert.ok(counts.reduce((sum, count) => sum + (count - expected) ** 2 / expected, 0) < 60, `${counts}`)
}

contract('jitter is even across the keys of one call, as a fraction or as a span', async ({ call }) => {
  const keys = range(1000, (index) => `k${index}`)
  for (const jitter of [0.5, 30_000]) {
    const reply = await call('set-null-marker', keys, MINUTE, '', jitter)
    assertEven(
      range(1000, (index) => reply[2 * index + 1] - MINUTE),
      30_000,
    )
  }
})

contract('a value with no stale window is stored bare, for the ttl that was reported', async ({ call, redis }) => {
  for (const ms of [MINUTE, 100_000_000, 1e12]) {
    assert.deepEqual(await call('set-with-jitter', 'k', 'v', ms, '', 0), ['stored', ms])
    assert.equal(await redis.get('k'), 'v')
    assert.ok(Math.abs((await redis.pttl('k')) - ms) < MINUTE / 2)
  }
})

contract('a stale window lengthens the life of the key, and "forever" removes its TTL', async ({ call, redis }) => {
  await call('set-with-jitter', 'k', 'v', MINUTE, '', 0, 10 * MINUTE)
  assert.ok((await redis.pttl('k')) > 10 * MINUTE)
  await call('set-with-jitter', 'k', 'v', MINUTE, '', 0, 'forever')
  assert.equal(await redis.pttl('k'), -1)
})

contract('a value that looks like a header comes back as it was', async ({ call }) => {
  for (const value of ['', '\0bw', `\0bw1n-${'f'.repeat(22)}`, `\0bw1-h${'f'.repeat(63)}`]) {
    await call('set-with-jitter', 'k', value, MINUTE)
    assert.deepEqual(await call('get-or-lock', 'k', 'nonce', MINUTE), ['hit', value])
  }
})

contract('a batch of fills pairs each key with its own value and token', async ({ call, redis, lock }) => {
  const [a, c] = [await lock('a'), await lock('c')]
  await redis.hset('hash', 'field', 1)
  const rest = ['B', 'not its token', 'H', '', 'C', c]
  const reply = await call('set-with-jitter', ['a', 'b', 'hash', 'c'], 'A', MINUTE, a, '', '', '', '', ...rest)
  assert.deepEqual(words(reply), ['stored', 'refused', 'error', 'stored'])
  assert.deepEqual(await redis.mget('a', 'b', 'c'), ['A', null, 'C'])
  const markers = await call('set-null-marker', ['x', 'y'], MINUTE, 'wrong', '', '', '', await lock('y'))
  assert.deepEqual(words(markers), ['refused', 'stored'])
})

contract(
  'a brief reply leaves out what repeats, and an argument that is not the word is refused',
  async ({ call, redis }) => {
    const keys = ['a', 'b', 'c']
    const [, token, ...others] = await call('get-or-lock', keys, 'nonce', MINUTE, '', 'brief')
    assert.deepEqual(others, [null, null, null, null])
    const args = ['A', MINUTE, token, 0, '', '', '', 'A', token, 'C', 'not its token']
    await assert.rejects(call('set-with-jitter', keys, ...args, 'D'), /value is required for every key/)
    assert.deepEqual(await call('set-with-jitter', keys, ...args, 'brief'), [
      'stored',
      MINUTE,
      null,
      null,
      'refused',
      '',
    ])
    await redis.set('c', 'C')
    for (const script of ['get-or-lock', 'get-with-logical-expiry']) {
      assert.deepEqual(await call(script, keys, 'nonce', MINUTE, '', 'brief'), ['hit', 'A', null, null, null, 'C'])
    }
  },
)

contract('a key that one call names twice is treated as in two calls', async ({ call, redis }) => {
  const [, token, ...again] = await call('get-or-lock', ['k', 'k'], 'nonce', MINUTE)
  assert.deepEqual(again, ['acquired', token])
  const reply = await call('set-with-jitter', ['k', 'k'], 'new', MINUTE, '', '', '', '', '', 'old', token)
  assert.deepEqual(words(reply), ['stored', 'refused'])
  assert.equal(await redis.get('k'), 'new')
})

contract('invalidate can answer with a count, and still tells of every key', async ({ call, redis, listen }) => {
  const heard = await listen('news')
  await redis.mset('a', 1, 'c', 3, 'kept', 4)
  assert.equal(await call('invalidate', ['a', 'b', 'c'], 'news', 'count'), 2)
  assert.deepEqual(await redis.keys('*'), ['kept'])
  assert.deepEqual(await heard(), [['changed', 'a', 'b', 'c']])
  await assert.rejects(call('invalidate', 'kept', '', 'cuont'), /"count"/)
  assert.equal(await redis.exists('kept'), 1)
})

contract("compare-and-unlock releases only the holder's lock", async ({ call, redis, lock }) => {
  const tokens = [await lock('a'), await lock('b')]
  const reply = await call('compare-and-unlock', ['a', 'b', 'c'], tokens[0], tokens[0], tokens[0])
  assert.deepEqual(reply, ['released', '', 'not-held', '', 'not-held', ''])
  assert.deepEqual(await redis.keys('*'), ['b'])
})

contract('compare-and-unlock keeps a stale value and wakes waiters', async ({ call, lock, makeStale, listen }) => {
  const heard = await listen('news')
  await makeStale('k', 'old')
  await call('compare-and-unlock', 'k', await lock('k'), '', 'news')
  assert.deepEqual(await heard(), [])
  const token = await lock('k')
  await lock('k')
  await call('compare-and-unlock', 'k', token, '', 'news')
  assert.deepEqual(await heard(), [['unlocked', 'k']])
  const [word, [value]] = await call('get-with-logical-expiry', 'k', 'next', MINUTE)
  assert.deepEqual([word, value], ['refresh', 'old'])
})

contract('compare-and-unlock releases a plain SET NX lock', async ({ call, redis }) => {
  await redis.set('mutex', 'mine', 'PX', MINUTE, 'NX')
  assert.deepEqual(await call('compare-and-unlock', 'mutex', 'theirs'), ['not-held', ''])
  assert.deepEqual(await call('compare-and-unlock', 'mutex', 'mine'), ['released', ''])
  assert.equal(await redis.exists('mutex'), 0)
})

contract('a backoff keeps everyone from the lock, its last holder too, until an invalidation', async ({ call }) => {
  const [, token] = await call('get-or-lock', 'k', 'nonce', 5 * MINUTE)
  await call('compare-and-unlock', 'k', token, MINUTE)
  const [word, ms] = await call('get-or-lock', 'k', 'nonce', MINUTE)
  assert.equal(word, 'backoff')
  assert.ok(ms > 0 && ms <= MINUTE)
  await call('invalidate', 'k')
  assert.equal((await call('get-or-lock', 'k', 'next', MINUTE))[0], 'acquired')
})

contract('extend-lock renews a held lock and never makes one', async ({ call, redis, lock }) => {
  const token = await lock('k')
  const reply = await call('extend-lock', ['k', 'missing'], token, token, 10 * MINUTE)
  assert.deepEqual(reply, ['extended', '', 'not-held', ''])
  assert.deepEqual(await call('extend-lock', 'k', 'another token', 1), ['not-held', ''])
  assert.ok((await redis.pttl('k')) > 9 * MINUTE)
  assert.equal(await redis.exists('missing'), 0)
})

contract('invalidate removes any entry, and names every key in one message', async ({ call, redis, listen }) => {
  const heard = await listen('news')
  const odd = 'a "quoted"\nkey/é'
  await call('set-with-jitter', odd, 'v', MINUTE, '', '', 'forever')
  assert.deepEqual(await call('invalidate', [odd, 'missing'], 'news'), ['removed', '', 'absent', ''])
  assert.equal(await redis.dbsize(), 0)
  assert.deepEqual(await heard(), [['changed', odd, 'missing']])
})

contract('take-lock drops the old value and holds the key for its caller', async ({ call, makeStale, listen }) => {
  const heard = await listen('news')
  await makeStale('k', 'old')
  const [word, token] = await call('take-lock', 'k', 'writer', MINUTE, 'news')
  assert.equal(word, 'acquired')
  assert.deepEqual(await heard(), [['changed', 'k']])
  assert.equal((await call('get-with-logical-expiry', 'k', 'reader', MINUTE))[0], 'wait')
  assert.equal((await call('set-with-jitter', 'k', 'new', MINUTE, token))[0], 'stored')
})

contract('report-stats keeps a bounded stream that expires', async ({ call, redis }) => {
  const replies = await Promise.all(range(2500, (index) => call('report-stats', 'stats', `{"n":${index}}`)))
  assert.equal(replies[0], 'reported')
  const [[, fields]] = await redis.xrevrange('stats', '+', '-', 'COUNT', 1)
  assert.deepEqual(fields, ['report', '{"n":2499}'])
  assert.ok((await redis.xlen('stats')) <= 2100)
  assert.ok((await redis.pttl('stats')) > 0)
})
