import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'

export const ROOT = join(__dirname, '..', '..')

/** Runs ts-node in the checkout. `done` gives the exit code and the output. */
export function startNode(args) {
  const child = spawn(process.execPath, [require.resolve('ts-node/dist/bin-transpile'), ...args.map(String)], {
    cwd: ROOT,
    env: { ...process.env, REDISCLI_AUTH: undefined },
  })
  const output = { stdout: '', stderr: '' }
  for (const name of ['stdout', 'stderr']) child[name].on('data', (chunk) => (output[name] += chunk))
  return { child, output, done: once(child, 'close').then(([code]) => ({ code, ...output })) }
}

export const startCli = (...args) => startNode(['src/cli/main.ts', ...args])
export const runCli = (...args) => startCli(...args).done

export function scratchFolder(t) {
  const folder = mkdtempSync(join(tmpdir(), 'breakwater-test-'))
  t.after(() => rmSync(folder, { recursive: true }))
  return folder
}
