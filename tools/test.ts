// Runs every test/**/*.test.ts, or only the files and folders given. Flags go to `node --test`.
import { spawnSync } from 'node:child_process'
import { readdirSync, statSync } from 'node:fs'
import { availableParallelism } from 'node:os'
import { join } from 'node:path'
import { ensureServer } from './servers'

/** Node 20 finds no .ts file by itself. */
function testFiles(path: string): string[] {
  if (!statSync(path).isDirectory()) return [path]
  const names = readdirSync(path, { recursive: true, encoding: 'utf8' })
  return names.filter((name) => name.endsWith('.test.ts')).map((name) => join(path, name))
}

/** Returns whether every test passed on the server at `binary`. */
export function runTests(binary: string, args: string[]): boolean {
  const flags = args.filter((arg) => arg.startsWith('-'))
  const paths = args.filter((arg) => !arg.startsWith('-'))
  const files = (paths.length > 0 ? paths : ['test']).flatMap(testFiles).sort()
  if (files.length === 0) throw new Error('no test files found')
  const node = [
    ...['-r', 'ts-node/register/transpile-only', '--test', '--test-timeout=240000'],
    `--test-concurrency=${Math.min(availableParallelism(), 4)}`,
    ...(flags.some((flag) => flag.startsWith('--test-reporter=')) ? [] : ['--test-reporter=spec']),
    // Newer Nodes would strip the types themselves and then treat the files as ES modules.
    ...(process.allowedNodeEnvironmentFlags.has('--experimental-strip-types') ? ['--no-experimental-strip-types'] : []),
  ]
  const env = { ...process.env, BREAKWATER_SERVER: binary }
  return spawnSync(process.execPath, [...node, ...flags, ...files], { env, stdio: 'inherit' }).status === 0
}

if (require.main === module) {
  try {
    process.exitCode = runTests(ensureServer(), process.argv.slice(2)) ? 0 : 1
  } catch (error) {
    console.error((error as Error).message)
    process.exitCode = 1
  }
}
