import assert from 'node:assert/strict'
import { execFile } from 'node:child_process'
import { test } from 'node:test'
import { promisify } from 'node:util'
import { LIBRARIES } from '../support/clients'
import { TYPESCRIPT } from '../support/typescript'
import { connectMember, serverFor } from './rig'

const stall = (ms: number) => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms)

for (const library of LIBRARIES) {
  test(`${library}: a one-second stall of the event loop is not an outage`, async (t) => {
    const { cache, db, states, hit } = await connectMember(t, await serverFor(t), { library })
    await hit(1)
    const sent = cache.get(1)
    await new Promise(process.nextTick)
    const unsent = cache.get(1)
    const invalidation = cache.invalidate(2)
    stall(1000)
    assert.deepEqual(await Promise.all([sent, unsent, invalidation]), [1, 1, undefined])
    assert.deepEqual([states, db.loads], [[], [1]])
  })

  test(`${library}: a burst of 100,000 gets is not an outage, cold or warm`, async (t) => {
    const { port } = await serverFor(t)
    const args = [...TYPESCRIPT, require.resolve('./bursting'), JSON.stringify({ library, port })]
    const { stdout } = await promisify(execFile)(process.execPath, args, { signal: t.signal })
    assert.deepEqual(JSON.parse(stdout), { outages: [], wrong: 0, loads: 100_000, redisHits: 100_000 })
  })
}
