// Runs the tests, or the files given, on every supported server, each installed from conda-forge.
import { execFileSync } from 'node:child_process'
import { mkdtempSync, readFileSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { installFromConda } from './servers'
import { runTests } from './test'

const SPECS = ['redis-server=6.2', 'redis-server=7', 'redis-server=8', 'valkey-server=9']

function testOn(binary: string) {
  const server = execFileSync(binary, ['--version'], { encoding: 'utf8' }).replace(/ server v=(\S+).*/s, ' $1')
  console.log(`\n${server}`)
  const folder = mkdtempSync(join(tmpdir(), 'breakwater-matrix-'))
  const report = join(folder, 'report.tap')
  const ok = runTests(binary, [
    ...['--test-reporter=dot', '--test-reporter-destination=stdout'],
    ...['--test-reporter=tap', `--test-reporter-destination=${report}`],
    ...process.argv.slice(2),
  ])
  const tap = readFileSync(report, 'utf8')
  rmSync(folder, { recursive: true })
  const total = (name: string) => Number(tap.match(new RegExp(`^# ${name} (\\d+)`, 'm'))?.[1])
  if (!ok) process.exitCode = 1
  return {
    server,
    result: ok ? 'pass' : 'FAIL',
    passed: total('pass'),
    failed: total('fail') + total('cancelled'),
    skipped: total('skipped'),
    seconds: Math.round(total('duration_ms') / 1000),
  }
}

try {
  console.table(SPECS.map(installFromConda).map(testOn))
} catch (error) {
  console.error((error as Error).message)
  process.exitCode = 1
}
