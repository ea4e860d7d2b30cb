// The long form of the history check: npm run history -- [--seed N] [--operations N] [--only TEXT]
import { randomInt } from 'node:crypto'
import { Command } from 'commander'
import { wholeNumber } from '../../src/checks'
import { startChecker } from './checker'
import { SCENARIOS, withoutGuard } from './scenarios'

async function main() {
  const { seed, operations, only } = new Command('history')
    .option('--seed <n>', 'fixes the random choices', (n) => wholeNumber('--seed', Number(n)), randomInt(1, 1e6))
    .option('--operations <n>', 'in the first run', (n) => wholeNumber('--operations', Number(n)), 1_000_000)
    .option('--only <text>', 'only the runs with this in their name', '')
    .parse()
    .opts()
  const size = { seed, operations, betweenFaults: 10_000, rounds: 3 }
  const runs = [
    ...Object.entries(SCENARIOS).map(([name, scenario]) => ({ name, scenario, size, mustBeStale: false })),
    ...(['fence', 'sharing rule'] as const).map((guard) => ({
      name: `the ${guard} removed`,
      scenario: withoutGuard(guard),
      size: { ...size, operations: 50_000 },
      mustBeStale: true,
    })),
  ].filter(({ name }) => name.includes(only))
  if (runs.length === 0) throw new Error(`no run has '${only}' in its name`)

  console.log(`seed ${seed}`)
  const checker = startChecker()
  try {
    for (const { name, scenario, size, mustBeStale } of runs) {
      const startedAt = performance.now()
      const { counts, staleReads, faults } = await scenario(checker, size)
      const passed = faults.length === 0 && staleReads.length > 0 === mustBeStale
      console.log(
        `${passed ? 'ok  ' : 'FAIL'} ${name}\n` +
          `     ${counts.gets} gets, ${counts.confirmed} writes confirmed and ${counts.rejected} rejected ` +
          `in ${Math.round((performance.now() - startedAt) / 1000)} s: ${staleReads.length} stale reads ` +
          `(target: ${mustBeStale ? 'some' : 'none'}), ${faults.length} hangs or errors`,
      )
      if (passed) continue
      console.log([...faults, ...staleReads].slice(0, 5))
      process.exitCode = 1
    }
  } finally {
    checker.stop()
  }
}

main().catch((error) => {
  console.error(error.message)
  process.exitCode = 1
})
