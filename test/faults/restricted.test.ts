import assert from 'node:assert/strict'
import { describe, test } from 'node:test'
import { LIBRARIES } from '../support/clients'
import { command } from '../support/servers'
import { eventually, gate } from '../support/wait'
import { connectMember, range, serverFor } from './rig'

async function userOf(server, ...rules: string[]) {
  await command(server, 'ACL', 'SETUSER', 'app', 'on', '>secret', '~*', '+@all', ...rules)
  return { username: 'app', password: 'secret' }
}

for (const library of LIBRARIES) {
  describe(library, { concurrency: true }, () => {
    test('a read-only replica serves hits, and takes pending invalidations once it is promoted', async (t) => {
      const server = await serverFor(t)
      const { cache, db, hit, confirmed } = await connectMember(t, server, { library })
      await cache.getMany([1, 2])
      const gone = await serverFor(t)
      await gone.kill()
      await command(server, 'REPLICAOF', gone.host, gone.port)

      assert.equal(await hit(1), 1)
      assert.deepEqual(await Promise.all(range(10).map(() => cache.get(3))), Array(10).fill(1))
      assert.deepEqual(db.loads, [1, 2, 3])
      db.write(2)
      await assert.rejects(cache.invalidate(2), { code: 'INVALIDATION_UNCONFIRMED', message: /READONLY|replica/ })
      assert.equal(await cache.get(2), 2)

      await command(server, 'REPLICAOF', 'NO', 'ONE')
      await confirmed()
      assert.equal(await hit(2), 2)
    })

    test('a full server serves hits, takes invalidations, and leaves misses to the origin', async (t) => {
      const server = await serverFor(t, '--maxmemory-policy', 'noeviction')
      const options = { library, staleIfError: '1m', origin: { maxPerSecond: 1000 } }
      const { cache, db, hit, states } = await connectMember(t, server, options)
      await cache.getMany([1, 2])
      await command(server, 'CONFIG', 'SET', 'maxmemory', 1)
      await assert.rejects(command(server, 'SET', 'any', 'thing'), /OOM/)

      db.write(2)
      await cache.invalidate(2)
      assert.deepEqual(await cache.getMany([1, 2, 3]), [1, 2, 1])
      assert.deepEqual(db.loads, [1, 2, 2, 3])
      assert.deepEqual(states, [])

      await command(server, 'CONFIG', 'SET', 'maxmemory', 0)
      assert.equal(await hit(3), 1)
    })

    test('a set that a full server cannot take never leaves the old value', async (t) => {
      const server = await serverFor(t, '--maxmemory-policy', 'noeviction')
      const { cache, db, confirmed } = await connectMember(t, server, { library })
      await cache.get(1)
      await command(server, 'CONFIG', 'SET', 'maxmemory', 1)
      await cache.set(1, db.write(1)).catch((error) => assert.equal(error.code, 'INVALIDATION_UNCONFIRMED'))
      assert.equal(await cache.get(1), 2)
      await confirmed()
      assert.notEqual(await command(server, 'GET', 'bw:row:1'), '1')
    })

    test('a user with no channels still shares one load, by polling, and its invalidations are confirmed', async (t) => {
      const server = await serverFor(t)
      const login = await userOf(server, 'resetchannels')
      const a = await connectMember(t, server, { library, login })
      const b = await connectMember(t, server, { library, login, db: a.db })
      const held = gate()
      const loading = a.cache.get(1, { load: () => held.pass().then(() => 'from a') })
      await held.reached
      const waiting = b.cache.get(1)
      await eventually(async () => (await command(server, 'GETRANGE', 'bw:row:1', 5, 5)) === 'w')
      held.open()
      assert.deepEqual(await Promise.all([loading, waiting]), ['from a', 'from a'])

      await a.cache.invalidate(1)
      assert.equal(await b.cache.get(1), 1)
      await a.cache.clear()
      assert.equal(await command(server, 'EXISTS', 'bw:row:1'), 0)
      await eventually(() => b.errors.length > 0)
      assert.deepEqual(
        b.errors.map(({ during }) => during),
        ['subscribe'],
      )
    })

    test('a user who may not run SCRIPT is cached all the same, also after a flush', async (t) => {
      const server = await serverFor(t)
      const login = await userOf(server, 'allchannels', '-script')
      const { cache, db, hit, errors } = await connectMember(t, server, { library, login })
      assert.equal(await hit(1), 1)
      await command(server, 'SCRIPT', 'FLUSH')
      db.write(1)
      await cache.invalidate(1)
      assert.equal(await hit(1), 2)
      assert.deepEqual([db.loads, errors], [[1, 1], []])
    })
  })
}
