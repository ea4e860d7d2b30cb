import assert from 'node:assert/strict'
import { execFile, fork } from 'node:child_process'
import { once } from 'node:events'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { text } from 'node:stream/consumers'
import { describe, test } from 'node:test'
import { promisify } from 'node:util'
import { TYPESCRIPT } from '../support/typescript'
import { eventually } from '../support/wait'
import { serverFor } from './rig'

const FAULTS = { healthy: () => {}, killed: (server) => server.kill(), frozen: (server) => server.freeze() }

describe('a process ends by itself once its own clients are closed', { concurrency: true }, () => {
  for (const [state, fault] of Object.entries(FAULTS)) {
    test(`with Redis ${state}`, async (t) => {
      const server = await serverFor(t)
      const orders = JSON.stringify({ port: server.port, isOutage: state !== 'healthy' })
      const stdio = ['ignore', 'pipe', 'inherit', 'ipc']
      const child = fork(require.resolve('./exiting'), [orders], { execArgv: TYPESCRIPT, stdio })
      t.after(() => child.kill('SIGKILL'))
      const output = text(child.stdout)
      await once(child, 'message')
      await fault(server)
      child.send('go')
      await eventually(() => child.exitCode !== null)
      assert.deepEqual([child.exitCode, await output], [0, 'closed\n'])
    })
  }
})

test('a process does not end under a get that waits for the subscription of a closed client', async () => {
  const program = `
    const redis = new (require('ioredis').Redis)({ lazyConnect: true, path: ${JSON.stringify(join(tmpdir(), `no-redis-${process.pid}.sock`))} })
    redis.disconnect()
    require(${JSON.stringify(require.resolve('../../src'))})
      .createBreakwater({ redis })
      .cache({ name: 'row', ttl: '1m', local: { max: 1, ttl: '1m' }, load: () => 'loaded' })
      .get(1)
      .then(console.log)`
  const { stdout } = await promisify(execFile)(process.execPath, [...TYPESCRIPT, '-e', program])
  assert.equal(stdout, 'loaded\n')
})
