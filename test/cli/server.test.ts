import assert from 'node:assert/strict'
import { existsSync } from 'node:fs'
import { test } from 'node:test'
import { command, startServer } from '../support/servers'
import { eventually } from '../support/wait'
import { startNode } from './run-cli'

test('a private server restarts empty on its port, and stops while frozen', async () => {
  const server = await startServer()
  await command(server, 'SET', 'k', 'v')
  await server.restart()
  assert.equal(await command(server, 'DBSIZE'), 0)
  server.freeze()
  await server.stop()
  await assert.rejects(command(server, 'PING'))
})

test('a private server and its folder go when its owner is killed', async () => {
  const owner =
    "setInterval(() => {}, 1000); require('./src/cli/server').startServer().then((s) => console.log(s.port))"
  const { child, output } = startNode(['-e', owner])
  await eventually(() => output.stdout.includes('\n'), { timeout: 60_000 })
  const server = { port: Number(output.stdout) }
  const [, folder] = await command(server, 'CONFIG', 'GET', 'dir')
  child.kill('SIGKILL')
  await eventually(() => assert.rejects(command(server, 'PING')))
  await eventually(() => !existsSync(folder))
})

test('a server that cannot start says why', async () => {
  await assert.rejects(startServer({ args: ['--no-such-setting', '1'] }), /did not start.*no-such-setting/)
})
