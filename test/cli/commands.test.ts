import assert from 'node:assert/strict'
import { readdirSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { test } from 'node:test'
import { functionsLibrary } from '../../src/cli/functions'
import { errorLine, printable } from '../../src/cli/terminal'
import { pack } from '../../src/scripts/pack.generated'
import { command, startServer } from '../support/servers'
import { ROOT, runCli, scratchFolder } from './run-cli'

test('install --functions loads scripts and library, or says that the server is too old', async (t) => {
  const server = await startServer()
  t.after(() => server.stop())
  const { code, stdout, stderr } = await runCli('install', '-u', server.url, '--functions')
  const [hasFunctions] = await command(server, 'COMMAND', 'INFO', 'FCALL')
  if (!hasFunctions) return assert.match(`${code} ${stderr}`, /^1 .*needs Redis 7/)
  const shas = stdout.match(/^[0-9a-f]{40}/gm)
  assert.deepEqual(
    await command(server, 'SCRIPT', 'EXISTS', ...shas),
    Object.keys(pack).map(() => 1),
  )
  assert.equal((await command(server, 'FCALL', 'breakwater_get_or_lock', 1, 'k', 'nonce', 3000))[0], 'acquired')
})

test("export writes the checkout's own files, and the library", async (t) => {
  const folder = join(scratchFolder(t), 'new', 'folder')
  assert.equal((await runCli('export', folder)).code, 0)
  for (const file of readdirSync(join(ROOT, 'lua')).filter((name) => name !== 'src')) {
    assert.deepEqual(readFileSync(join(folder, file)), readFileSync(join(ROOT, 'lua', file)), file)
  }
  assert.equal(readFileSync(join(folder, 'functions/breakwater.lua'), 'utf8'), functionsLibrary())
})

test('a mistake gets one line that names it, with no password, and a non-zero exit', async (t) => {
  const [locked, gone] = await Promise.all([startServer({ args: ['--requirepass', 'right'] }), startServer()])
  t.after(() => Promise.all([locked.stop(), gone.stop()]))
  await gone.kill()
  const mistakes = [
    [/unknown option '--pasword=/, 'bench', '--pasword=secret'],
    [/--clients.*whole number/, 'bench', '-c', 0],
    [/trace missing.txt: ENOENT/, 'bench', '--trace', 'missing.txt'],
    [/ECONNREFUSED/, 'bench', '-u', `redis://:secret@127.0.0.1:${gone.port}`],
    [/ECONNREFUSED/, 'doctor', '--cluster', '-p', gone.port],
    [/WRONGPASS/, 'install', '--cluster', '-p', locked.port, '-a', 'secret'],
    [/WRONGPASS/, 'install', '-p', locked.port, '-a', 'secret'],
    [/--url must be/, 'install', '-u', `http://:secret@127.0.0.1:${gone.port}`],
  ]
  for (const [cause, ...args] of mistakes) {
    const { code, stdout, stderr } = await runCli(...args)
    assert.deepEqual([code, stdout], [1, ''], stderr)
    assert.match(stderr, /^breakwater: .*\n$/)
    assert.match(stderr, cause)
    assert.doesNotMatch(stderr, /secret/)
  }
})

test('text cannot act on a terminal, and a quoted URL loses its password', () => {
  assert.equal(printable('é\x1b[2J\u009b\u202e\n'), 'é\\u001b[2J\\u009b\\u202e\\u000a')
  assert.equal(errorLine("unknown command 'redis://me:a@b/c@host'"), "breakwater: unknown command 'redis://***@host'\n")
})
