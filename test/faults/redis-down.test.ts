import assert from 'node:assert/strict'
import { describe, test } from 'node:test'
import { LIBRARIES } from '../support/clients'
import { command } from '../support/servers'
import { eventually } from '../support/wait'
import { connectMember, openMember, proxyFor, range, serverFor } from './rig'

const OUTAGES = {
  killed: { begin: (server) => server.kill(), end: (server) => server.restart() },
  frozen: { begin: (server) => server.freeze(), end: (server) => server.thaw() },
}

async function sharesOneLoad({ cache, db }, id) {
  assert.deepEqual(await Promise.all(range(100).map(() => cache.get(id))), Array(100).fill(1))
  assert.equal(db.loads.filter((loaded) => loaded === id).length, 1)
}

for (const library of LIBRARIES) {
  describe(library, { concurrency: true }, () => {
    for (const [name, { begin, end }] of Object.entries(OUTAGES)) {
      test(`with Redis ${name}, gets share one load and return to Redis by themselves`, async (t) => {
        const server = await serverFor(t)
        const member = await connectMember(t, server, { library })
        await member.hit(1)
        await begin(server)
        await sharesOneLoad(member, 2)
        assert.equal(member.states.at(-1), 'down')
        await end(server)
        assert.equal(await member.hit(2), 1)
        assert.equal(member.states.at(-1), 'up')
      })
    }

    test('with connections refused, gets go on and return to Redis by themselves', async (t) => {
      const proxy = await proxyFor(t, await serverFor(t))
      const member = await connectMember(t, proxy, { library })
      await proxy.refuse()
      await sharesOneLoad(member, 1)
      await proxy.resume()
      assert.equal(await member.hit(1), 1)
    })

    test('a silent Redis costs one timeout, and is sent nothing more', async (t) => {
      const proxy = await proxyFor(t, await serverFor(t))
      const { cache, hit } = await connectMember(t, proxy, { library })
      await hit(1)
      proxy.stall()
      assert.equal(await cache.get('first'), 1)
      for (const id of range(20)) assert.equal(await cache.get(`later${id}`), 1)
      assert.match(proxy.requests.pending, /first/)
      assert.doesNotMatch(proxy.requests.pending, /row:later/)
    })

    test('a process that starts while Redis is down serves, and then caches', async (t) => {
      const server = await serverFor(t)
      await server.kill()
      const member = openMember(t, server, { library, local: { max: 10, ttl: '1m' } })
      await sharesOneLoad(member, 1)
      await server.restart()
      await eventually(async () => (await member.cache.get(1)) && (await command(server, 'GET', 'bw:row:1')) === '1')
    })

    test('a first connection that is slower than redisTimeout delays no get beyond it', async (t) => {
      const proxy = await proxyFor(t, await serverFor(t))
      proxy.stall()
      const member = openMember(t, proxy, { library })
      await sharesOneLoad(member, 1)
      await proxy.resume()
      assert.equal(await member.hit(1), 1)
    })

    test('a get made before the first connection is up waits for it, and is cached', async (t) => {
      const server = await serverFor(t)
      const proxy = await proxyFor(t, server)
      proxy.replies.delay = 100
      const { cache, states } = openMember(t, proxy, { library, redisTimeout: '10s' })
      assert.equal(await cache.get(1), 1)
      assert.equal(await command(server, 'GET', 'bw:row:1'), '1')
      assert.deepEqual(states, [])
    })

    test('a server that is loading its data counts as down until it is done', async (t) => {
      const server = await serverFor(t, '--key-load-delay', '20000')
      const answersWhileLoading = command(server, 'CONFIG', 'SET', 'loading-process-events-interval-bytes', 1024)
      if (!(await answersWhileLoading.catch(() => false)))
        return t.skip('Redis 6.2 answers only once in 2 MB of loading')
      const source = await serverFor(t, '--rdbcompression', 'no', '--repl-diskless-sync-delay', '0')
      await command(source, 'MSET', ...range(2000).flatMap((at) => [`filler:${at}`, '.'.repeat(1024)]))
      // A replica loads what its primary sends it just as a restarted server loads its file.
      await command(server, 'REPLICAOF', source.host, source.port)
      await eventually(() => assert.rejects(command(server, 'GET', 'any'), /LOADING/))
      const member = openMember(t, server, { library })
      await sharesOneLoad(member, 1)
      assert.deepEqual(member.states, ['down'])
      await assert.rejects(member.cache.invalidate(2), { code: 'INVALIDATION_UNCONFIRMED' })
      await server.restart()
      assert.equal(await member.hit(1), 1)
      await member.confirmed()
    })
  })
}
