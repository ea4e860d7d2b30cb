import assert from 'node:assert/strict'
import { MINUTE, range, useServer, words } from './harness'

const { contract, scenario } = useServer()
const DAY = 24 * 60 * MINUTE

const near = (actual, expected) => assert.ok(Math.abs(actual / expected - 1) < 0.01, `${actual} is not ${expected}`)
const once = (keys) => keys.map((key) => [key, 1])

contract('counts add up and come back hottest first', async ({ call, redis }) => {
  assert.deepEqual(await call('top-hot-keys', 'r'), [])
  assert.deepEqual(await call('rank-hot-keys', 'r', 10, DAY, 'a', 5, 'b', 20, 'c', 1), ['ranked', 3])
  await call('rank-hot-keys', 'r', 10, DAY, 'a', 15, 'a', 10)
  const top = await call('top-hot-keys', 'r', 2)
  assert.deepEqual(words(top), ['a', 'b'])
  near(top[1], 30)
  near(top[3], 20)
  assert.ok((await redis.pttl('r')) > 0)
})

contract("a count halves every half-life on the server's clock", async ({ call, now, elapse }) => {
  const beforeRank = await now()
  await call('rank-hot-keys', 'r', 10, 200, 'old', 1000)
  const afterRank = await now()
  await elapse(250)
  const beforeRead = await now()
  const [, score] = await call('top-hot-keys', 'r')
  const age = 200 * Math.log2(1000 / score)
  assert.ok(age >= beforeRead - afterRank - 1 && age <= (await now()) - beforeRank + 1, `${age}`)
  await call('rank-hot-keys', 'r', 10, 200, 'new', 500)
  assert.deepEqual(words(await call('top-hot-keys', 'r')), ['new', 'old'])
})

contract('a ranking still counts after more half-lives than a double could scale by', async ({ call, elapse }) => {
  await call('rank-hot-keys', 'r', 10, 1, 'a', 1e15, 'b', 1e15)
  await elapse(1100)
  await call('rank-hot-keys', 'r', 10, DAY, 'a', 2, 'b', 3)
  const top = await call('top-hot-keys', 'r')
  assert.deepEqual(words(top), ['b', 'a'])
  near(top[1], 3)
})

contract('a new half-life or a smaller capacity keeps the hottest counts', async ({ call }) => {
  await call('rank-hot-keys', 'r', 10, DAY, 'a', 300, 'b', 200, 'c', 100)
  assert.deepEqual(await call('rank-hot-keys', 'r', 2, 7 * DAY), ['ranked', 2])
  const top = await call('top-hot-keys', 'r')
  assert.deepEqual(words(top), ['a', 'b'])
  near(top[1], 300)
})

contract('a ranking by recency keeps the latest accesses, whatever their counts', async ({ call, now }) => {
  for (const [at, key] of ['a', 'b', 'c', 'a', 'd'].entries())
    await call('rank-hot-keys', 'r', 3, 'recency', key, 9 - at)
  const top = await call('top-hot-keys', 'r')
  assert.deepEqual(words(top), ['d', 'a', 'c'])
  assert.ok(Math.abs(top[1] - (await now())) < MINUTE)
  await assert.rejects(call('rank-hot-keys', 'r', 3, DAY, 'e', 1), /half-life ms cannot change/)
})

contract('a newly hot key gets into a full ranking, one access at a time', async ({ call }) => {
  await call('rank-hot-keys', 'r', 50, DAY, ...range(50, (index) => [`old${index}`, 20]).flat())
  await Promise.all(range(150, (index) => call('rank-hot-keys', 'r', 50, DAY, 'new', 1, `noise${index}`, 1)))
  assert.equal((await call('top-hot-keys', 'r', 1))[0], 'new')
})

scenario('a flood of one-off ids neither grows a ranking nor displaces its hot keys', async ({ scripts, redis }) => {
  const hot = range(20, (index) => `hot${index}`)
  const options = { capacity: 100, halfLife: DAY }
  await scripts.rankHotKeys(
    'r',
    hot.map((key) => [key, 200]),
    options,
  )
  await scripts.rankHotKeys('r', once(range(50_000, (index) => `random${index}`)), options)
  assert.equal(await redis.zcard('r'), 100 + 1)
  assert.deepEqual((await scripts.topHotKeys('r', 20)).map(({ key }) => key).sort(), hot.sort())
})

scenario('at capacity 1,000 the ranking finds 95 of the top 100 of a skewed stream', async ({ scripts }) => {
  const copies = (rank) => Math.ceil(2000 / (rank + 1))
  const stream = range(20_000).flatMap((rank) => Array(copies(rank)).fill(`${rank}`))
  // A stride that shares no factor with the length visits each access once, in a fixed scattered order.
  const shuffled = stream.map((_, at) => stream[(at * 104_729) % stream.length])
  await scripts.rankHotKeys('r', once(shuffled), { capacity: 1000, halfLife: DAY })
  const found = (await scripts.topHotKeys('r', 100)).filter(({ key }) => copies(Number(key)) >= copies(99))
  assert.ok(found.length >= 95, `${found.length}`)
})
