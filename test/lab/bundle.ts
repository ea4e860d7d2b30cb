import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { mkdtempSync, rmSync, symlinkSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { after, before } from 'node:test'
import { buildSync } from 'esbuild'
import { ROOT } from '../cli/run-cli'
import { eventually } from '../support/wait'

/** The command as one file. It starts much faster than under ts-node, and shows that the lab survives bundling. */
export function useBundledCli() {
  const folder = mkdtempSync(join(tmpdir(), 'breakwater-test-'))
  const outfile = join(folder, 'cli.js')
  const children = []
  before(() => {
    buildSync({ entryPoints: [join(ROOT, 'src/cli/main.ts')], outfile, bundle: true, platform: 'node' })
    symlinkSync(join(ROOT, 'node_modules'), join(folder, 'node_modules'))
  })
  after(() => {
    for (const child of children) child.kill()
    rmSync(folder, { recursive: true })
  })

  function start(...args) {
    const env = { ...process.env, REDISCLI_AUTH: undefined }
    const child = spawn(process.execPath, [outfile, ...args.map(String)], { env })
    children.push(child)
    return watched(child)
  }

  return {
    folder,
    start,
    run: (...args) => start(...args).done,
    async serve(...args) {
      const started = start(...args, '--serve')
      const url = await eventually(() => /http:\S+/.exec(started.output.stdout)?.[0] ?? false)
      return { ...started, url: url as string }
    },
  }
}

function watched(child) {
  const output = { stdout: '', stderr: '' }
  for (const name of ['stdout', 'stderr']) child[name].setEncoding('utf8').on('data', (text) => (output[name] += text))
  return { child, output, done: once(child, 'close').then(([code]) => ({ code, ...output })) }
}
