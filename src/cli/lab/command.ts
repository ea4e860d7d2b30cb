import type { Command } from 'commander'
import { duration, whole } from '../flags'
import { serveOption } from '../page/serve'
import { WORKER_COMMAND } from './protocol'
import { DEFENCES, SCENARIO_NAMES } from './scenarios'

const LEAST_DURATION_MS = 3000

// Required on use, so that the other commands do not load the cache and its dependencies.
export function addLab(program: Command): void {
  const defences = DEFENCES.map(({ name, about }) => `  ${name.padEnd(24)}${about}`).join('\n')
  program
    .command('lab')
    .description('run cache storms against a modelled database, unprotected and defended, on a private server')
    .option('--scenario <names>', 'separated by commas, or all', SCENARIO_NAMES.slice(0, 4).join())
    .option('--defences <names>', 'separated by commas, all or none (default: those that suit the scenario)')
    .option('--rate <n>', 'requests a second; the database and the keys scale with it', whole(100, 100_000), 10_000)
    .option('--duration <time>', 'length of each run, from 3s to 30s (default: 5s)', duration(30_000))
    .option('--processes <n>', 'processes of the application', whole(2, 16), 3)
    .option('--json', 'print JSON')
    .option('--html <file>', 'write a self-contained report')
    .addOption(serveOption().conflicts(['json', 'html', 'scenario', 'defences']))
    .addHelpText('after', `\nScenarios: ${SCENARIO_NAMES.join(', ')}\n\nDefences:\n${defences}`)
    .action(({ duration = 5000, ...flags }) => {
      if (duration < LEAST_DURATION_MS) throw new Error('--duration must be at least 3s, to hold a calm and a storm')
      return (require('./run') as typeof import('./run')).runLab({ ...flags, duration })
    })
  program
    .command(WORKER_COMMAND, { hidden: true })
    .action(() => (require('./worker') as typeof import('./worker')).work())
}
