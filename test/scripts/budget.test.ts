import assert from 'node:assert/strict'
import { caller, range, useServer } from './harness'

const { contract } = useServer()

const taker =
  (call) =>
  async (...args) => {
    const reply = await call('take-budget', 'budget', ...args)
    assert.deepEqual([reply[0], reply[2], reply[4]], ['granted', 'retry-after', 'fleet'])
    return { granted: reply[1], retryAfter: reply[3], fleet: reply[5] }
  }

contract('an idle budget gives a small burst and says when to come back', async ({ call, redis, elapse }) => {
  const first = await taker(call)(1000, 500)
  assert.equal(first.granted, 25)
  assert.ok(first.retryAfter > 0 && first.retryAfter <= 2)
  await elapse(first.retryAfter)
  assert.equal((await taker(call)(1000)).granted, 1)
  assert.ok((await redis.pttl('budget')) > 0)
})

contract('racing connections together get no more than the rate', async ({ connect, route, now }) => {
  const start = await now()
  let granted = 0
  async function greedy(index) {
    const take = taker(caller(connect(), route))
    while (granted < 100) {
      const permits = await take(200, 7, `process ${index}`)
      granted += permits.granted
    }
  }
  await Promise.all(range(8, greedy))
  const burst = 6
  assert.ok(granted <= burst + (200 * ((await now()) + 1 - start)) / 1000, `${granted}`)
})

contract('the fleet is counted as members come and leave', async ({ call }) => {
  const take = taker(call)
  assert.deepEqual(await take(10, 0, 'a'), { granted: 0, retryAfter: 0, fleet: 1 })
  assert.equal((await take(10, 1, 'b')).fleet, 2)
  assert.equal((await take(10, 0, 'b')).fleet, 2)
  assert.equal((await take(10, 'leave', 'a')).fleet, 1)
})

contract("a silent member's share, and that of one not yet back, is left alone", async ({ call, redis, elapse }) => {
  const take = taker(call)
  assert.equal((await take(3000, 500, 'a', 'live', 3)).granted, 25)
  await redis.del('budget')
  await take(1000, 0, 'silent')
  await elapse(750)
  assert.equal((await take(2000, 500, 'a')).granted, 25)
})

contract('background work gets nothing while live callers are kept waiting', async ({ call, redis, now }) => {
  const take = taker(call)
  assert.equal((await take(1, 1, '', 'background')).granted, 1)
  await redis.del('budget')
  // With a thousandth of the rate, the refused live caller is kept waiting for minutes.
  await take(1, 2, '', 'live', 1000)
  await redis.zadd('budget', -(await now()) + 5000, 'next-permit')
  const background = await take(1, 1, '', 'background')
  assert.ok(background.granted === 0 && background.retryAfter > 60_000)
  assert.equal((await take(1, 1, '', 'live')).granted, 1)
})
